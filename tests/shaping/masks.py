"""What the tests of `mask` and `exclude_columns` share."""

import hmac

from tests.support.streams import stream

KEY = "a key that only the tests of masks know"
SECRET = "hunter2"


def hashed(text, key=KEY):
    if text is None:
        return None
    return hmac.new(key.encode(), text if isinstance(text, bytes) else text.encode(), "sha256").hexdigest()


def use_key(monkeypatch, key=KEY):
    monkeypatch.setenv("AIRFLOW_CONN_MASK_KEY", f'{{"conn_type": "generic", "password": "{key}"}}')


def masked(source, target, **options):
    return stream(source, target, mask_key="mask_key", **options)
