"""Settings that suit short tasks, and would break a batch worker."""

task_time_limit = 0.01
task_routes = {"*": {"queue": "mail"}}
