"""An operator who opens a workbook of rejects in a spreadsheet."""

import io

import openpyxl

from batchadmin.reconciliation.rejects_to_mend import write_rejects


class Spreadsheet:
    def __init__(self, content):
        self.book = openpyxl.load_workbook(io.BytesIO(content))
        self.sheet = self.book.active

    @classmethod
    def of(cls, instance_id, step=None):
        write_rejects(instance_id, step, file := io.BytesIO())
        return cls(file.getvalue())

    @property
    def rows(self):
        return [[cell or "" for cell in row] for row in self.sheet.iter_rows(values_only=True)]

    @property
    def headings(self):
        return list(filter(None, self.rows[0]))

    @property
    def numbers(self):
        return [int(row[0]) for row in self.rows[1:]]

    def values(self, record):
        """The supplier's cells of each of its lines."""
        return [row[2 : len(self.headings)] for row in self.rows if row[0] == str(record)]

    def type(self, record, values, line=0):
        row = self.numbers.index(record) + 2 + line
        for heading, value in values.items():
            self.sheet.cell(row, self.headings.index(heading) + 1).value = value
        return self

    def clear_the_margin(self):
        self.sheet.delete_cols(len(self.headings) + 1, 10)
        return self

    def delete(self, record):
        self.sheet.delete_rows(self.numbers.index(record) + 2)
        return self

    @property
    def content(self):
        self.book.save(file := io.BytesIO())
        return file.getvalue()

    def save(self, path):
        path.write_bytes(self.content)
        return path
