// The JavaScript client's informer. It stops at an error, so like the client's
// own example this starts it again five seconds later.

import { CoreV1Api, KubeConfig, makeInformer } from '@kubernetes/client-node';

const namespace = process.argv[2];
const config = new KubeConfig();
config.loadFromDefault();
const core = config.makeApiClient(CoreV1Api);

const informer = makeInformer(config, `/api/v1/namespaces/${namespace}/configmaps`, () =>
  core.listNamespacedConfigMap({ namespace }),
);
for (const [verb, type] of Object.entries({ add: 'ADDED', update: 'MODIFIED', delete: 'DELETED' })) {
  informer.on(verb, ({ metadata }) => console.log(type, metadata.name, metadata.uid, metadata.resourceVersion));
}
informer.on('error', (error) => {
  console.error(String(error), error.cause?.message ?? '');
  setTimeout(() => informer.start(), 5000);
});
informer.start();
