// One list and one watch on Deno, whose TLS library is rustls, as in kube-rs and Vector.

const kubeconfig = Deno.readTextFileSync(Deno.env.get('KUBECONFIG'));
const setting = (name) => kubeconfig.match(`${name}"?: *"?([^\\s",]+)`)[1];
const client = Deno.createHttpClient({ caCerts: [atob(setting('certificate-authority-data'))] });

async function get(query) {
  const url = `${setting('server')}/api/v1/namespaces/${Deno.args[0]}/configmaps${query}`;
  const response = await fetch(url, { client, headers: { Authorization: `Bearer ${setting('token')}` } });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const report = (change, { metadata }) => console.log(change, metadata.name, metadata.uid, metadata.resourceVersion);

const first = await (await get('')).json();
first.items.forEach((item) => report('ADDED', item));
const watch = await get(`?watch=true&resourceVersion=${first.metadata.resourceVersion}`);
let rest = '';
for await (const text of watch.body.pipeThrough(new TextDecoderStream())) {
  const lines = (rest + text).split('\n');
  rest = lines.pop();
  for (const { type, object } of lines.map((line) => JSON.parse(line))) {
    if (type === 'ERROR') throw new Error(object.message);
    report(type, object);
  }
}
