"""Shows a refusal as its cause, followed by a link or a button for each way forward."""

from collections.abc import Collection
from dataclasses import dataclass

from django.forms.utils import flatatt
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode
from django.utils.safestring import SafeString
from django.utils.text import capfirst

from batchadmin import errors, queries
from batchadmin import ways_forward as ways
from batchadmin.console.correction_form import correction_url
from batchadmin.repository import actions, instances, permitted
from batchadmin.text import local_time

_OF_A_LOST_RACE = (
    errors.JobExecutionAlreadyRunning,
    errors.JobInstanceAlreadyComplete,
    errors.JobInstanceAbandoned,
    errors.JobNotRunning,
)


@dataclass(frozen=True)
class PreviewForm:
    """A form on the same page. A way that changes the request is a button, which previews it with that change."""

    id: str
    parameters: Collection[str]
    action: str = ""  # where it previews, unless that is its own action

    def button(self, label: str, name: str, value: str = "") -> SafeString:
        attributes = flatatt({"formaction": self.action, "formnovalidate": True}) if self.action else ""
        return format_html(
            '<button form="{}" name="{}" value="{}"{}>{}</button>', self.id, name, value, attributes, capfirst(label)
        )


def refusal_html(refusal: errors.Refusal, *, with_links: bool = True, form: PreviewForm | None = None) -> SafeString:
    """The markup is inline, so that it can go in a paragraph or a flash message."""
    text = " ".join(filter(None, [refusal.in_words, _last_action(refusal)]))
    controls = []
    if with_links:
        controls = [(control,) for way in refusal.ways_forward if (control := _control(way, refusal, form))]
    if not controls:
        return format_html("{}", text)
    return format_html('{} <span class="ways-forward">{}</span>', text, format_html_join(" ", "{}", controls))


def _last_action(refusal: errors.Refusal) -> str:
    """Says who came first, when the operator has lost a race for this instance and not for one of its children."""
    if refusal.instance_id is None:
        return ""
    is_own = refusal.caused_by_instance == refusal.instance_id
    has_lost_race = isinstance(refusal, errors.StaleRequest) or (is_own and isinstance(refusal, _OF_A_LOST_RACE))
    last = actions.last_accepted(refusal.instance_id) if has_lost_race else None
    if last is None:
        return ""
    return f"The last action was {last}, at {local_time(last.at)}."


def _control(way: ways.WayForward, refusal: errors.Refusal, form: PreviewForm | None) -> SafeString | None:
    if form and isinstance(way, ways.Amend | ways.AnswerMissing | ways.GiveOption):
        return _button(way, form)
    if not _may_be_opened(getattr(way, "instance", None)):
        return None
    try:
        link = _link(way, refusal.instance_id)
    except NoReverseMatch:  # a project may use the admin without the console
        return None
    if link is None:
        return None
    label, url = link
    return format_html('<a class="button" href="{}">{}</a>', url, capfirst(label))


def _may_be_opened(instance_id: int | None) -> bool:
    if instance_id is None or permitted.own_teams() is None:
        return True
    return all(map(permitted.may_see, instances.get_many([instance_id]).values()))


def _button(way: ways.WayForward, form: PreviewForm) -> SafeString | None:
    match way:
        case ways.Amend():  # the preview offers to amend, and asks afresh about missing rows
            return form.button("preview, then amend…", ":answer")
        case ways.AnswerMissing(answer):
            return form.button(f"{answer} the missing rows…", ":answer", answer)
        case ways.GiveOption(name, value, condition) if name in form.parameters:
            return form.button(_as_answer(condition), ":set", f"{name}={value}")
    return None


def _as_answer(condition: str) -> str:
    """A button says "It is a record" where a command advises what to add "if it is a record"."""
    return condition.removeprefix("if ").removeprefix("to ")


def _link(way: ways.WayForward, concerned: int | None) -> tuple[str, str] | None:
    """The label and the address, if the way has a page."""
    match way:
        case ways.OpenInstance(instance):
            return f"open instance {instance}", _url("instance", instance)
        case ways.ListInstances(None):
            return "see the instances", reverse("batchadmin:instances")
        case ways.ListInstances(str(job)):
            return f"see the instances of {job}", f"{reverse('batchadmin:instances')}?{urlencode({'job': job})}"
        case ways.Restart(instance):
            return f"restart instance {instance}…", _url("plan", instance)
        case ways.Stop(instance):
            return f"stop instance {instance}…", _url("instance", instance)
        case ways.Abandon(instance):
            instance = instance or concerned
            if instance:
                return f"abandon instance {instance}…", _url("instance", instance)
        case ways.Correct(manifest, int(instance)):
            return f"submit a correction of {manifest}…", _correction_url(manifest, instance)
        case ways.AcceptChanges() if concerned:
            return "review the changes…", _url("plan", concerned) + "#changes"
        case ways.Approve(instance):
            return "see the request…", _url("instance", instance) + "#approval"
        case ways.Settle(instance):
            return "settle the call…", _url("instance", instance) + "#no-restart"
        case ways.GiveOption(name, _, condition) if concerned:
            return f"{_as_answer(condition)}…", _url("plan", concerned) + f"#id_{name}"
        case ways.AnswerMissing(answer) if concerned:
            return f"{answer} the missing rows…", _url("plan", concerned) + "#missing"
        case ways.Undo(instance):
            return f"undo instance {instance}…", _url("undo-preview", instance)
        case ways.AcceptUnchecked(instance):
            return "review what could not be checked…", _url("undo-preview", instance) + "#unchecked"
    return None


def _url(name: str, instance_id: int) -> str:
    return reverse(f"batchadmin:{name}", args=[instance_id])


def _correction_url(manifest_id: str, instance_id: int) -> str:
    detail = queries.instance_detail(instance_id)
    if detail.input and detail.input.manifest_id != manifest_id:  # its child has been corrected without it
        return correction_url(detail, manifest_id)
    for parent in detail.parents:
        of_parent = queries.instance_detail(parent.id)
        if of_parent.input and of_parent.input.pk == instance_id:
            return correction_url(of_parent, manifest_id)
    return _url("correct", instance_id)
