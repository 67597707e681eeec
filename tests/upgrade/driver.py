"""Drives the site in `project/` as real processes, on one copy of batchadmin."""

import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

MANAGE = Path(__file__).parent / "project" / "manage.py"
PATIENCE = 180

COMPLETED, FAILED, ALREADY_COMPLETE, NEEDS_A_PERSON, STOPPED = 0, 1, 3, 4, 5


class Site:
    """`folder` is the working folder of its processes. Both sides share it, as they share the database."""

    def __init__(self, side, code, folder, database_url):
        self.folder = folder
        self.launches = []  # the instance and the arguments of each `runjob`
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BATCHADMIN")}
        self._environment = inherited | {
            "UPGRADE_SIDE": side,
            "UPGRADE_CODE": str(code),
            "PYTHONPATH": str(code),
            "DATABASE_URL": database_url,
            "BATCHADMIN_HOME": str(folder / "home"),
            "BATCHADMIN_PARTITION_PROCESSES": "1",  # so that a kill always finds the partitions at the same place
        }
        self._log = folder / f"{side}.log"
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._end_process()

    def _start_process(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, MANAGE, "answer", "--skip-checks"],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _end_process(self):
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None

    def _ask(self, *request):
        if self._process is None:
            self._start_process()
        print(json.dumps(request), file=self._process.stdin, flush=True)
        is_ready, _, _ = select.select([self._process.stdout], [], [], PATIENCE)
        answer = self._process.stdout.readline() if is_ready else ""
        if not answer:
            self._end_process()
            raise AssertionError(f"{request} got no answer. The log ends:\n{self._log.read_text()[-5000:]}")
        return json.loads(answer)

    def manage(self, *arguments, expect=COMPLETED):
        code, output = self._ask("manage", [str(argument) for argument in arguments])
        assert code == expect, f"{arguments} printed {output}"
        return output

    def batch(self, *arguments, expect=COMPLETED):
        return json.loads(self.manage("batch", *arguments, "--json", expect=expect))

    def runjob(self, *arguments, expect=COMPLETED):
        result = json.loads(self.manage("runjob", *arguments, "--json", expect=expect))
        self.launches.append((result["instance"], arguments))
        return result

    def runjob_until_killed(self, *arguments):
        """Returns the id of the instance."""
        command = [sys.executable, MANAGE, "runjob", *arguments]
        ended = subprocess.run(command, cwd=self.folder, env=self._environment, capture_output=True, timeout=PATIENCE)
        assert ended.returncode == -signal.SIGKILL, ended.stderr.decode()
        instance = max(self.instances())
        self.launches.append((instance, arguments))
        return instance

    def instances(self):
        return set(self.values("batchadmin.JobInstance", "id"))

    def rows(self, model, *fields, **where):
        """Sorted. Decimals and dates come as text."""
        return [tuple(row) for row in self._ask("rows", model, fields, where)]

    def values(self, model, field, **where):
        return [value for (value,) in self.rows(model, field, **where)]

    def create(self, model, **values):
        self._ask("create", model, values)

    def update(self, model, where, **values):
        self._ask("update", model, where, values)

    def delete(self, model, **where):
        self._ask("delete", model, where)

    def pages(self, *addresses):
        """The text of each console page, which must open."""
        responses = self._ask("pages", addresses)
        for address, (status, _) in zip(addresses, responses, strict=True):
            assert status == 200, address
        return [text for _, text in responses]

    def write(self, name, *lines, encoding="utf-8"):
        """Returns the parameter that names the file."""
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), encoding=encoding)
        return f"source={name}"
