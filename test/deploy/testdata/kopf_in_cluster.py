"""A Kopf operator that prints the ConfigMaps, and the Widgets of the group in $GROUP."""

import os

import kopf

# This is Kopf's default, unless another client library is installed.
kopf.on.login()(kopf.login_with_service_account)


@kopf.on.event("configmaps")
@kopf.on.event(os.environ["GROUP"], "widgets")
def seen(name, **_):
    print("ADDED", name, flush=True)
