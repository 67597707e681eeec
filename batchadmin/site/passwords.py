from django.contrib.auth.views import PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.urls import reverse_lazy


class ChangePassword(SuccessMessageMixin, PasswordChangeView):
    """For every user. Django admin has such a page only for staff."""

    template_name = "batchadmin/password_change.html"
    success_url = reverse_lazy("batchadmin:home")
    success_message = "Your password was changed. Any other browser must log in again."
