import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import bayesreg as br


class Report(HTMLParser):
    """A page's tags, text and addresses, and the text of its figures."""

    def __init__(self, path):
        super().__init__()
        self.path, self.tags, self.addresses, self.text = path, [], [], ""
        self.feed(path.read_text(encoding="utf-8"))
        images = [it.partition("base64,")[2] for it in self.addresses if "svg+xml" in it]
        self.figures = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
        self.labels = {it.text for svg in self.figures for it in svg.iterfind(".//{*}text")}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if self.tags[-1:] != ["style"]:
            self.text += " " + re.sub(r"\s+", " ", data)


@pytest.fixture
def report(tmp_path):
    return lambda result, **options: Report(br.write_report(result, tmp_path / "r.html", **options))
