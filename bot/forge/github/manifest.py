from importlib.resources import files

import yaml

from cowhand.events import Json


def read_manifest() -> Json:
    return dict(yaml.safe_load((files("cowhand") / "app.yml").read_text()))
