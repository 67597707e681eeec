from django.urls import URLPattern, reverse

from batchadmin.console.urls import urlpatterns
from jobs.models import Receipt

HTMX = {"HX-Request": "true"}


def post(client, address, **data):
    return client.post(address, data, follow=True).text


def send_launch(client, address, data, button=":launch"):
    return client.post(address, {**data, button: ""}, follow=True)


def amounts():
    return {each.pk: str(each.amount) for each in Receipt.objects.all()}


def addresses(instance):
    """Every pattern of the console's URLs, so that a new view cannot be left out."""
    values = {"instance_id": instance, "name": "import_receipts", "listing": "rejected", "key": "input", "check_id": 1}
    values["delivery_id"] = 1
    return {
        each.name: reverse(f"batchadmin:{each.name}", kwargs={name: values[name] for name in each.pattern.converters})
        for each in urlpatterns
        if isinstance(each, URLPattern) and each.name not in ("health", "metrics")
    }
