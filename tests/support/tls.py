"""A certificate for a server on loopback."""

import trustme


def tls_options(folder):
    """Return the path of a new authority's certificate, and redis-server's options to use it."""
    authority = trustme.CA()
    ca, server = str(folder / "ca.pem"), str(folder / "server.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
    files = ["--tls-cert-file", server, "--tls-key-file", server, "--tls-ca-cert-file", ca]
    return ca, [*files, "--tls-auth-clients", "no"]
