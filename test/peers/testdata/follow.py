"""The Python client's plain watch loop, with no retry of its own."""

import sys

from kubernetes import client, config, watch

config.load_kube_config()
for event in watch.Watch().stream(client.CoreV1Api().list_namespaced_config_map, sys.argv[1]):
    meta = event["object"].metadata
    print(event["type"], meta.name, meta.uid, meta.resource_version, flush=True)
