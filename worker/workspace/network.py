"""How a sandbox's programs are told of the proxy, and whom they are to trust.

A project's tests should not see the proxy. So its variables are set for every command only during setup, and where
a host has been opened. Otherwise only package managers get them, through scripts/hide_proxy.sh.
"""

import base64
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from worker.workspace.recipe import CA_BUNDLE, CA_VARIABLES

SHIMS = "$HOME/.cowhand/bin"
TRUST_STORE = "$HOME/.cowhand/truststore.p12"


def java_options(port: int, has_own_trust: bool) -> str:
    """The JVM ignores the usual variables, and Maven ignores the JVM's properties unless it is told not to."""
    properties = [
        f"{scheme}.proxy{part}" for scheme in ("http", "https") for part in ("Host=127.0.0.1", f"Port={port}")
    ]
    properties.append("aether.connector.http.useSystemProperties=true")
    if has_own_trust:
        properties.append(f"javax.net.ssl.trustStore={TRUST_STORE}")
    return " ".join(f"-D{each}" for each in properties)


def proxy_variables(port: int, has_own_trust: bool) -> dict[str, str]:
    proxy = f"http://127.0.0.1:{port}"
    variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1,localhost,::1"}
    variables |= {name.lower(): value for name, value in variables.items()}
    variables |= {"YARN_HTTP_PROXY": proxy, "YARN_HTTPS_PROXY": proxy}
    variables["JAVA_TOOL_OPTIONS"] = java_options(port, has_own_trust)
    if has_own_trust:
        variables |= dict.fromkeys(CA_VARIABLES.split(), CA_BUNDLE)
    return variables


@cache
def trust_script(certificates: str) -> str:
    """Writes the sandbox's own authorities and these, as a bundle and as the JVM's store."""
    usual = Path(certifi.where()).read_text("latin-1")
    store = pkcs12.serialize_java_truststore(
        [pkcs12.PKCS12Certificate(each, b"%d" % number) for number, each in enumerate(_parse(usual + certificates))],
        NoEncryption(),
    )
    return f"""
        mkdir -p "$HOME/.cowhand"
        base64 -d <<<{base64.b64encode(store).decode()} >"{TRUST_STORE}"
        cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt >"{CA_BUNDLE}.new" 2>/dev/null
        base64 -d <<<{base64.b64encode(certificates.encode()).decode()} >>"{CA_BUNDLE}.new"
        mv "{CA_BUNDLE}.new" "{CA_BUNDLE}"
    """


def _parse(bundle: str) -> list[x509.Certificate]:
    """One old root that breaks today's rules must not cost all the others."""
    certificates = []
    for text in dict.fromkeys(re.findall(r"-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+", bundle)):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            certificates.append(x509.load_pem_x509_certificate(text.encode()))
    return certificates
