class Router:
    """Puts one model on the second database."""

    def db_for_write(self, model, **hints):
        return "other" if model._meta.model_name == "archived" else None

    db_for_read = db_for_write

    def allow_migrate(self, database, app_label, model_name=None, **hints):
        return (database == "other") == (model_name == "archived")
