"""One bare pass of openpyxl, as the baseline for xlsx: it checks nothing and stores nothing."""

import sys

from openpyxl import load_workbook


def main(source: str) -> None:
    sheet = load_workbook(source, read_only=True, data_only=True).worksheets[0]
    records = sum(1 for _ in sheet.iter_rows(min_row=2, values_only=True))
    print(f"Read {records} records.")


if __name__ == "__main__":
    main(sys.argv[1])
