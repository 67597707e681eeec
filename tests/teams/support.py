from django import forms

from batchadmin import ChunkStep, FileReader, Job, JobStep, ModelWriter, SourceField, forward, register
from batchadmin.models import InstanceSummary
from batchadmin.repository import api_tokens
from jobs.models import Receipt
from tests.support import BY_ID, TESTER


def importer(name, *later_steps, manifest=BY_ID, **arguments):
    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id")
    return register(
        Job(
            name,
            identity={"manifest_id": forms.CharField()},
            options={"source": SourceField()},
            manifest=manifest,
            steps=[ChunkStep("load", reader=FileReader(Receipt), writer=writer), *later_steps],
            **arguments,
        )
    )


def parent_of(child, name, **arguments):
    step = JobStep("import", child, parameters=forward("manifest_id", *child.option_fields))
    return register(Job(name, identity=child.identity, options=child.option_fields, steps=[step], **arguments))


def with_token(client):
    _, secret = api_tokens.create(client.user.username, "", None, TESTER)
    client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {secret}"
    return client


def team(instance_id):
    return InstanceSummary.objects.get(pk=instance_id).team
