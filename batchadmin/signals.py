"""Sent with the Job as sender, once what they report is committed. A failing receiver is only logged."""

from django.dispatch import Signal

job_started = Signal()  # instance_id, execution_id
job_finished = Signal()  # result
step_started = Signal()  # run, position
chunk_committed = Signal()  # run, position, total
step_finished = Signal()  # run, status
incident = Signal()  # kind, instance_id, subject, message, url, team; a receiver that fails is called again later
