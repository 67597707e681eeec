from django.urls import path
from django.views.generic import RedirectView

from batchadmin.console import views

app_name = "batchadmin"
urlpatterns = [
    path("", RedirectView.as_view(pattern_name="batchadmin:instances"), name="home"),
    path("instances/", views.instance_list, name="instances"),
    path("instances/<int:instance_id>/", views.instance_page, name="instance"),
    path("instances/<int:instance_id>/restart/", views.restart, name="restart"),
    path("instances/<int:instance_id>/stop/", views.stop, name="stop"),
    path("instances/<int:instance_id>/abandon/", views.abandon, name="abandon"),
]
