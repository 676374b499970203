"""A MySQL URL's TLS options, in the client's spelling or a driver's, as PyMySQL must be given them."""

import ssl
from typing import Any

from sqlalchemy import URL
from sqlalchemy.util import asbool

from monitor.base.errors import ConfigError, did_you_mean

_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_FLAGS = ("ssl", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname")
_KEYS = (*_FLAGS, "ssl_mode", "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")


def split_tls(url: URL) -> tuple[URL, dict[str, Any]]:
    """The URL without them, and the driver's arguments. The driver would take the text "false" for true."""
    keys = [key for key in url.query if key.lower().startswith("ssl")]
    given = {key.lower().replace("-", "_").replace("sslmode", "ssl_mode"): str(url.query[key]) for key in keys}
    if unknown := sorted(given.keys() - _KEYS):
        raise ConfigError(f'the URL has the unknown option "{unknown[0]}". {did_you_mean(unknown[0], _KEYS)}')
    try:
        mode = given.get("ssl_mode", "").upper().replace("-", "_") or _implied_mode(given)
        if mode not in _MODES:
            raise ValueError(f'there is no ssl-mode "{mode}". {did_you_mean(mode, _MODES)}')
        tls = {"DISABLED": {"ssl_disabled": True}, "PREFERRED": {}}.get(mode)
        return url.difference_update_query(keys), {"ssl": _context(mode, given)} if tls is None else tls
    except (OSError, ValueError) as error:
        raise ConfigError(f"the URL's TLS options, or the files that they name, cannot be used: {error}") from None


def _implied_mode(given: dict[str, str]) -> str:
    flags = {key: asbool(given[key]) for key in _FLAGS if key in given}
    checks_name = flags.get("ssl_verify_identity", flags.get("ssl_check_hostname"))
    has_authority = "ssl_ca" in given or "ssl_capath" in given
    if flags.get("ssl_disabled") or flags.get("ssl") is False:
        return "DISABLED"
    if checks_name or (has_authority and checks_name is None and "ssl_verify_cert" not in flags):
        return "VERIFY_IDENTITY"
    if flags.get("ssl_verify_cert", has_authority):
        return "VERIFY_CA"
    return "REQUIRED" if given else "PREFERRED"


def _context(mode: str, given: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=given.get("ssl_ca"), capath=given.get("ssl_capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL makes for itself would fail
    context.check_hostname = mode == "VERIFY_IDENTITY"
    context.verify_mode = ssl.CERT_NONE if mode == "REQUIRED" else ssl.CERT_REQUIRED
    if "ssl_cert" in given:
        context.load_cert_chain(given["ssl_cert"], given.get("ssl_key"), given.get("ssl_key_password", ""))
    if "ssl_cipher" in given:
        context.set_ciphers(given["ssl_cipher"])
    return context
