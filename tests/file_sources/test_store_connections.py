"""The extras of Airflow's connections to stores: each works, or is refused by name."""

import json
import re
import subprocess

import certifi
import pytest

from airflow_streams_provider import ConfigError, Files, StreamError
from airflow_streams_provider.connections import locator
from airflow_streams_provider.connections.file_systems import azure
from airflow_streams_provider.connections.file_systems.account import Account
from airflow_streams_provider.connections.file_systems.gcs import gcsfs_options
from airflow_streams_provider.engines.storage.location import reaching
from tests.support.stores import LOGIN, PASSWORD, Folder, Ftps
from tests.support.streams import run

SECRET = "never-shown-4f1c"
ROLE = "arn:aws:iam::123456789012:role/loader"


def reaches(folder, extra=None, **fields):
    """Connects with these settings, and reads a file."""
    folder.put("a.csv", b"id\n1\n")
    folder.connect(extra, **fields)
    location = locator(Files(folder.path, folder.conn_id))()
    with reaching(folder.path):
        assert location.fs.cat_file(f"{location.path}/a.csv") == b"id\n1\n"
    return location.fs


@pytest.fixture
def sftp(new_folder, tmp_path, monkeypatch):
    """A server that known_hosts does not list."""
    folder = new_folder("sftp")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    folder.key = lambda name: (folder.server.folder / name).read_text()
    folder.known_hosts, folder.name = tmp_path / ".ssh/known_hosts", f"[127.0.0.1]:{folder.server.port}"
    return folder


@pytest.mark.parametrize("extra", [{}, {"no_host_key_check": "false"}, {"allow_host_key_change": True}], ids=str)
def test_an_unknown_sftp_host_gets_no_login_and_its_key_is_printed(sftp, extra):
    log = sftp.server.folder / "log"
    before = len(log.read_text())
    with pytest.raises(ConfigError, match="unknown ssh-ed25519 key") as caught:
        reaches(sftp, extra, password=SECRET)
    assert not re.search("Accepted|Failed|authenticating user", log.read_text()[before:])

    pin, line = re.findall(r'"(.*?)"', str(caught.value))
    reaches(sftp, {"host_key": pin})
    sftp.known_hosts.write_text(line)
    reaches(sftp)


def test_no_host_key_check_accepts_an_unknown_host_but_not_a_changed_key(sftp):
    reaches(sftp, {"no_host_key_check": "True"})
    with pytest.raises(ConfigError, match="differs from the one on record"):
        reaches(sftp, {"no_host_key_check": True, "host_key": sftp.key("user_key.pub")})
    sftp.known_hosts.write_text(f"{sftp.name} {sftp.key('user_key.pub')}")
    with pytest.raises(ConfigError, match="differs from the one on record"):
        reaches(sftp, {"no_host_key_check": True})
    reaches(sftp, {"no_host_key_check": True, "allow_host_key_change": "true"})


def test_any_of_a_hosts_keys_may_be_pinned_or_known(sftp):
    key = sftp.key("other_host_key.pub")
    reaches(sftp, {"host_key": key.split()[1]})
    sftp.known_hosts.write_text(f"{sftp.name} {key}")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", sftp.known_hosts], check=True, capture_output=True)
    hashed = sftp.known_hosts.read_text()
    sftp.known_hosts.write_text(f"@cert-authority * {sftp.key('user_key.pub')}not a line\n{hashed}")
    reaches(sftp)
    sftp.known_hosts.write_text(f"{hashed}@revoked * {key}")
    with pytest.raises(ConfigError, match="revokes"):
        reaches(sftp)


def test_the_extras_of_an_ssh_connection_count_as_text(sftp, tmp_path):
    (key := tmp_path / "key").write_text(sftp.key("user_key"))
    key.chmod(0o600)
    subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-N", SECRET, "-f", key], check=True, capture_output=True)
    extra = {
        "key_file": "",
        "private_key": key.read_text(),
        "private_key_passphrase": SECRET,
        "host_key": sftp.key("host_key.pub"),
        "conn_timeout": "10",
        "cmd_timeout": "10",
        "banner_timeout": "9",
        "compress": "false",
        "look_for_keys": "false",
        "allow_host_key_change": "false",
        "ciphers": '["aes256-ctr"]',
        "disabled_algorithms": {"macs": ["hmac-sha2-256"]},
    }
    transport = reaches(sftp, extra, conn_type="ssh").client.get_transport()
    assert (transport.local_cipher, transport.local_compression) == ("aes256-ctr", "none")
    assert transport.local_mac != "hmac-sha2-256"
    with pytest.raises(ConfigError, match="private_key can't be read"):
        reaches(sftp, extra | {"private_key_passphrase": "wrong"})


def test_ftp_takes_its_mode_as_text(new_folder):
    assert not reaches(new_folder("ftp"), {"passive": "false", "tls": "false", "timeout": "5"}).ftp.passiveserver


def test_ftps_checks_the_certificate(new_db, tmp_path, monkeypatch):
    with Ftps() as server:
        folder = Folder("ftp", server, tmp_path, monkeypatch)
        with pytest.raises(ConfigError, match="is not trusted"):
            reaches(folder, {"tls": "true"})
        reaches(folder, {"tls": True, "verify": "false"})
        folder.connect({"verify": str(server.folder / "certificate")})
        out = Files(folder.path.replace("ftp:", "ftps:") + "/copy", folder.conn_id, format="csv")
        run([{"id": 1}], out, tables="t")
        run(out, target := new_db("sqlite"))
        assert target.all("t") == [(1,)]


def signing_key(fs):
    return fs.s3._request_signer._credentials.access_key


def test_an_aws_connection_assumes_its_role(new_folder):
    from fsspec.asyn import sync

    s3 = new_folder("s3")
    extra = {"role_arn": ROLE, "assume_role_kwargs": {"RoleSessionName": "nightly"}, "verify": "false"}
    fs = reaches(s3, extra | {"service_config": {"sts": {"endpoint_url": s3.endpoint}}})

    async def identity():
        async with fs.session.create_client("sts", endpoint_url=s3.endpoint, region_name="us-east-1") as sts:
            return (await sts.get_caller_identity())["Arn"]

    assert sync(fs.loop, identity).endswith("assumed-role/loader/nightly")


def test_an_aws_connection_takes_its_profile_and_settings(new_folder, tmp_path, monkeypatch):
    s3 = new_folder("s3")
    (tmp_path / "keys").write_text(f"[lake]\naws_access_key_id = of-profile\naws_secret_access_key = {PASSWORD}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    extra = {"profile_name": "lake", "anon": "false", "config_kwargs": '{"read_timeout": "7"}', "verify": "true"}
    fs = reaches(s3, extra, login=None, password=None)
    assert (signing_key(fs), fs.s3.meta.config.read_timeout) == ("of-profile", 7)
    assert reaches(s3, {"verify": certifi.where()}).client_kwargs["verify"] == certifi.where()


@pytest.mark.parametrize(
    ("conn_type", "extra", "named"),
    [
        ("sftp", {"no_host_key_chek": True}, "no_host_key_chek .* Did you mean 'no_host_key_check'"),
        ("sftp", {"no_host_key_check": SECRET}, "no_host_key_check is wrong"),
        ("sftp", {"conn_timeout": SECRET}, "conn_timeout is wrong"),
        ("sftp", {"private_key": SECRET}, "private_key can't be read"),
        ("sftp", {"key_file": SECRET}, "key_file names no file"),
        ("sftp", {"host_key": "SHA256:abc"}, "host_key holds no key"),
        ("sftp", f'{{"host_key": "{SECRET}",}}', "not a JSON object"),
        ("ftp", {"ssl": True}, "ssl is not supported"),
        ("ftp", {"verify": True}, "verify needs TLS"),
        ("aws", {"role_arn": ROLE, "assume_role_method": "assume_role_with_saml"}, "assume_role_method"),
        ("aws", {"assume_role_with_saml": {"idp_url": SECRET}}, "assume_role_with_saml .*providers-amazon"),
        ("aws", {"service_config": {"s3": {"signer": SECRET}}}, "signer in the extra service_config.s3"),
        ("aws", {"config_kwargs": {"retrys": SECRET}}, "retrys in the extra config_kwargs"),
        ("aws", {"client_kwargs": {"regoin": SECRET}}, "regoin in the extra client_kwargs"),
        ("aws", {"config_kwargs": SECRET}, "config_kwargs is wrong"),
        ("aws", {"verify": SECRET}, "verify is wrong. It must be true, false, or the path"),
        ("aws", {"profile_name": "absent"}, "no AWS profile 'absent'"),
        ("wasb", {"connection_string": SECRET}, "connection string, account or key is malformed"),
        ("wasb", {"proxies": {"https": SECRET}}, "proxies is not supported"),
        ("google_cloud_platform", {"impersonation_chain": SECRET}, "impersonation_chain .*providers-google"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(monkeypatch, conn_type, extra, named):
    """All are refused before a connection is tried."""
    settings = {"conn_type": conn_type, "host": "127.0.0.1", "login": LOGIN, "password": SECRET, "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(settings))
    with pytest.raises(ConfigError, match=named) as caught:
        locator(Files("lake/out", "store"))()
    assert SECRET not in str(caught.getrepr(style="native"))


def test_a_password_is_not_sent_to_another_kind_of_store(sftp):
    with pytest.raises(ConfigError, match="Its type is sftp, which can't open ftp:"):
        locator(Files("ftp:///out", sftp.conn_id))


def test_a_secret_that_a_client_quotes_is_hidden(new_folder):
    s3 = new_folder("s3")
    with pytest.raises(StreamError) as caught:
        reaches(
            s3, {"aws_session_token": f"{SECRET}\nrest", "endpoint_url": s3.endpoint.replace("//", f"//a:{SECRET}@")}
        )
    assert SECRET not in str(caught.getrepr(style="native"))


@pytest.mark.parametrize(
    ("fields", "host_in_url", "endpoint"),
    [
        ({"conn_type": "wasb", "login": "lake"}, "", "https://lake.blob.core.windows.net"),
        ({"conn_type": "wasb", "login": "lake", "host": "directory-id"}, "", "https://lake.blob.core.windows.net"),
        ({"conn_type": "adls", "login": "app", "host": "lake"}, "", "https://lake.blob.core.windows.net"),
        ({"login": "any", "host": "https://lake.dfs.core.windows.net/"}, "", "https://lake.blob.core.windows.net"),
        (
            {"login": "app", "extra": {"tenant_id": "t"}},
            "lake.dfs.core.chinacloudapi.cn",
            "https://lake.blob.core.chinacloudapi.cn",
        ),
    ],
)
def test_an_azure_account_is_found_where_airflow_keeps_it(fields, host_in_url, endpoint):
    account = Account(**fields)
    assert azure._name_and_endpoint(account, account.extras(azure.AzureExtras), host_in_url) == ("lake", endpoint)


def test_a_container_without_its_accounts_domain_is_not_guessed_at():
    with pytest.raises(ConfigError, match=r"If raw is a container, set conn_id, or end its account in \.dfs"):
        locator(Files("abfss://raw@lake/out"))


def test_a_google_connection_becomes_the_options_of_gcsfs():
    extra = {"keyfile_dict": '{"type": "service_account"}', "project": "p", "is_anonymous": "false", "num_retries": "5"}
    extra["scope"] = "https://www.googleapis.com/auth/devstorage.read_only"
    expected = {"token": {"type": "service_account"}, "project": "p", "access": "read_only"}
    assert gcsfs_options(Account(extra=extra)) == expected
