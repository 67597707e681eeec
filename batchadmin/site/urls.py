from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.shortcuts import redirect
from django.templatetags.static import static
from django.urls import include, path

from batchadmin.site import error_pages
from batchadmin.site.passwords import ChangePassword

urlpatterns = [
    path("accounts/login/", LoginView.as_view(template_name="batchadmin/login.html"), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("accounts/password/", ChangePassword.as_view(), name="password_change"),
    path("admin/", admin.site.urls),
    path("favicon.ico", lambda request: redirect(static("batchadmin/icon.svg"))),  # admin's pages name no icon
    path("", include("batchadmin.console.urls")),
]

handler400 = error_pages.bad_request
handler403 = error_pages.forbidden
handler404 = error_pages.not_found
handler500 = error_pages.server_error
