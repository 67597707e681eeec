from django import forms

from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RUNNING

TABS = {
    "": ("All", ()),
    "running": ("Running", RUNNING),
    "failed": ("Failed", (Status.FAILED,)),
    "stopped": ("Stopped", (Status.STOPPED,)),
    "completed": ("Completed", (Status.COMPLETED,)),
    "abandoned": ("Abandoned", (Status.ABANDONED,)),
}


class InstanceFilter(forms.Form):
    status = forms.ChoiceField(choices=[(key, label) for key, (label, _) in TABS.items()], required=False)
    q = forms.CharField(required=False, max_length=500)
    before = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1)
