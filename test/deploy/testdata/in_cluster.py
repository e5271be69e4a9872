"""The Python client's plain watch loop, on the in-cluster configuration."""

import sys

from kubernetes import client, config, watch

config.load_incluster_config()
for event in watch.Watch().stream(client.CoreV1Api().list_namespaced_config_map, sys.argv[1]):
    print(event["type"], event["object"].metadata.name, flush=True)
