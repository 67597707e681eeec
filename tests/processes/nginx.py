"""A real nginx with the configuration of docs/deploying.md. It uses no file, port or process of the system's own."""

import os
import shutil
import subprocess

from tests.docs.test_examples import blocks
from tests.missing import unavailable

# As root, the workers would otherwise become a user who cannot enter the test's folder.
MAIN_CONFIGURATION = """
daemon off;
user root;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path uploads;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include batchadmin.conf;
}
"""


def find_program(name):
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    return program or unavailable(f"{name} is not installed")


def make_certificate(folder):
    command = [find_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    command += ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def prepare_nginx(folder, *, plain_port, tls_port, site_port):
    """Gives the command that starts it."""
    (configuration,) = blocks("docs/deploying.md", "nginx")
    for documented, here in {
        "listen 80;": f"listen 127.0.0.1:{plain_port};",
        "listen 443 ": f"listen 127.0.0.1:{tls_port} ",
        "127.0.0.1:8000;": f"127.0.0.1:{site_port};",
        "batch.example.com": "127.0.0.1",
        "/etc/ssl/batchadmin": str(folder),
    }.items():
        assert documented in configuration
        configuration = configuration.replace(documented, here)
    (folder / "batchadmin.conf").write_text(configuration)
    (folder / "nginx.conf").write_text(MAIN_CONFIGURATION)
    make_certificate(folder)
    return [find_program("nginx"), "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
