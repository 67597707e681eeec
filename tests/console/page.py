"""Follows a page's links and submits its forms as a browser without JavaScript would."""

import re
from dataclasses import dataclass
from html.parser import HTMLParser

FLAG = re.compile(r"--[a-z]{3}|`batch |\badd [a-z_]+=")


@dataclass
class Control:
    tag: str
    attributes: dict
    form: dict | None
    text: str = ""


class Page(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        self.client, self.response = client, response
        self.path = response.request["PATH_INFO"]
        self._query = response.request["QUERY_STRING"]
        self._forms, self._inputs, self._controls, self._words = [], [], [], []
        self._form = self._control = self._select = None
        assert response.status_code == 200
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())
        assert not FLAG.search(self.text), self.text

    @classmethod
    def at(cls, client, address):
        return cls(client, client.get(address, follow=True))

    def handle_starttag(self, tag, attributes):
        attributes = {name: value or "" for name, value in attributes}
        if tag in ("td", "th", "li", "p", "dt", "dd", "option"):
            self._words.append(" ")
        if tag == "form":
            self._form = attributes
            self._forms.append(attributes)
        elif tag == "input" and attributes.get("type") not in ("checkbox", "file") and "name" in attributes:
            self._inputs.append(Control(tag, attributes, self._form))
        elif tag == "select":
            self._select = Control(tag, attributes, self._form)
            self._inputs.append(self._select)
        elif tag == "option" and ("selected" in attributes or "value" not in self._select.attributes):
            self._select.attributes["value"] = attributes["value"]
        elif tag in ("a", "button", "summary"):
            self._control = Control(tag, attributes, self._form)
            self._controls.append(self._control)

    def handle_endtag(self, tag):
        if tag == "form":
            self._form = None
        elif tag in ("a", "button", "summary"):
            self._control = None

    def handle_data(self, data):
        self._words.append(data)
        if self._control:
            self._control.text += data

    @property
    def labels(self):
        return [control.text.strip() for control in self._controls]

    @property
    def confirm_label(self):
        return next((each.text for each in self._controls if each.attributes.get("id") == "confirm"), None)

    def value_of(self, name):
        return next(each.attributes.get("value", "") for each in self._inputs if each.attributes["name"] == name)

    def _form_of(self, control):
        if "form" in control.attributes:
            return next(each for each in self._forms if each.get("id") == control.attributes["form"])
        return control.form

    def send(self, label, **typed):
        assert label in self.labels, self.text
        control = self._controls[self.labels.index(label)]
        if control.tag == "a":
            return self.client.get(control.attributes["href"].partition("#")[0], follow=True)
        form = self._form_of(control)
        fields = [each for each in [*self._inputs, control] if self._form_of(each) is form]
        data = {
            each.attributes["name"]: each.attributes.get("value", "") for each in fields if "name" in each.attributes
        }
        action = control.attributes.get("formaction") or form.get("action") or f"{self.path}?{self._query}"
        return self.client.post(action, data | typed, follow=True)

    def press(self, label, **typed):
        return Page(self.client, self.send(label, **typed))

    def confirm(self, **typed):
        return self.press(self.confirm_label, **typed)

    def download(self, label):
        return b"".join(self.send(label).streaming_content).decode()
