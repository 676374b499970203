"""Running `init` as a user would, on small tables."""

import random
from datetime import timedelta

import pandas as pd
import yaml

from tests.world import hour

HOURS = range(60)


def init(project, *arguments):
    result = project.call("init", *arguments)
    assert result.status == 0, result.err
    return yaml.safe_load(project.config.read_text())["sources"][0]


def refusal(project, *arguments, status=2):
    result = project.call("init", *arguments)
    assert (result.status, project.config.exists()) == (status, False), result.err + result.out
    return result.err


def figures(project, *keys):
    return {model: tuple(row[key] for key in keys) for model, row in project.once().overall().items()}


def csv(project, name, header, rows):
    pd.DataFrame(rows, columns=header.split(",")).to_csv(project.directory / name, index=False)
    return project.directory / name


def size(number):
    return random.Random(number).randrange(10, 1000) + 0.5


def moment(number):
    return hour(number) + timedelta(seconds=number * 37 % 3600 + 1)
