"""One list and one watch, with the strict X.509 checks that Python 3.13 makes by default."""

import base64
import json
import os
import pathlib
import re
import ssl
import sys
import urllib.request

kubeconfig = pathlib.Path(os.environ["KUBECONFIG"]).read_text()


def setting(name):
    return re.search(name + r'"?: *"?([^\s",]+)', kubeconfig)[1]


tls = ssl.create_default_context(cadata=base64.b64decode(setting("certificate-authority-data")).decode())
tls.verify_flags |= ssl.VERIFY_X509_STRICT


def get(query):
    url = f"{setting('server')}/api/v1/namespaces/{sys.argv[1]}/configmaps{query}"
    request = urllib.request.Request(url, headers={"Authorization": "Bearer " + setting("token")})
    return urllib.request.urlopen(request, context=tls)


def report(change, meta):
    print(change, meta["name"], meta["uid"], meta["resourceVersion"], flush=True)


first = json.load(get(""))
for item in first["items"]:
    report("ADDED", item["metadata"])
for event in map(json.loads, get("?watch=true&resourceVersion=" + first["metadata"]["resourceVersion"])):
    if event["type"] == "ERROR":
        sys.exit(event["object"]["message"])
    report(event["type"], event["object"]["metadata"])
