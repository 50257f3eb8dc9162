import random
import string
from urllib.parse import quote_plus

import pytest

from heldout.runtime.secrets import has_credentials, redact_credentials, redact_uri
from heldout.tracking.git import strip_credentials

URI_TEMPLATES = [
    "https://team:{raw}@host:1/path",
    "postgresql://host/db?user=team&password={quoted}&sslmode=require",
    "mssql+pyodbc:///?odbc_connect=SERVER%3Dhost%3BPWD%3D{quoted}%3BUID%3Dteam",
    "mssql+pyodbc:///?odbc_connect=SERVER=host;PWD={{{raw}}};UID=team",
    "mssql+pyodbc:///?odbc_connect=DRIVER={{ODBC Driver 18}};SERVER=host;Pwd={{{raw}}}",
    "wasbs://container@host/runs?sv=1&sig={quoted}",
    "https://{quoted}@host/path",
]


@pytest.mark.parametrize("template", URI_TEMPLATES)
def test_random_passwords_are_masked(template):
    rng = random.Random(0)
    for _ in range(200):
        punctuation = rng.choices(string.punctuation.replace("}", "") + " ", k=3)
        password = "".join(f"Zq{character}" for character in punctuation) + "Zq"
        uri = template.format(raw=password, quoted=quote_plus(password))
        assert has_credentials(uri)
        assert "Zq" not in redact_uri(uri), uri
        if " " not in password:
            message = redact_credentials(f"Cannot reach {uri} today")
            assert "Zq" not in message, uri
            assert message.endswith(" today")


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://team@host:5432/db?sslmode=require",
        "http://host:5000/#/experiments/1/runs?workflowType=machine_learning&viewStateShareKey=compare",
        "models:/lab@champion",
        "wasbs://container@account.example/runs",
        "/shared disk/runs",
    ],
)
def test_a_uri_without_credentials_is_unchanged(uri):
    assert not has_credentials(uri)


def test_credentials_are_stripped_from_a_git_url():
    assert strip_credentials("https://token@host/lab.git") == "https://host/lab.git"
    assert strip_credentials("https://me:p@ss@host/lab.git") == "https://host/lab.git"
    assert strip_credentials("ssh://git:pass@host/lab.git") == "ssh://git@host/lab.git"
    assert strip_credentials("ssh://git@host:22/lab.git") == "ssh://git@host:22/lab.git"
