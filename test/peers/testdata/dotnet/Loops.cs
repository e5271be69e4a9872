// The watch loops of reports about KubeOps and the C# client, written with HttpClient and not with those libraries.
//
//	loops once|reconnect|resume|count NAMESPACE

using System.Security.Cryptography.X509Certificates;
using System.Text;
using System.Text.Json.Nodes;
using System.Text.RegularExpressions;

var kubeconfig = File.ReadAllText(Environment.GetEnvironmentVariable("KUBECONFIG"));
string Setting(string name) => Regex.Match(kubeconfig, name + "\"?: *\"?([^\\s\",]+)").Groups[1].Value;

var trust = new X509ChainPolicy
{
    TrustMode = X509ChainTrustMode.CustomRootTrust,
    RevocationMode = X509RevocationMode.NoCheck,
};
trust.CustomTrustStore.ImportFromPem(Encoding.ASCII.GetString(Convert.FromBase64String(Setting("certificate-authority-data"))));
var client = new HttpClient(new SocketsHttpHandler { SslOptions = { CertificateChainPolicy = trust } })
{
    BaseAddress = new Uri($"{Setting("server")}/api/v1/namespaces/{args[1]}/"),
    DefaultRequestVersion = System.Net.HttpVersion.Version20,
    DefaultRequestHeaders = { Authorization = new("Bearer", Setting("token")) },
};

Console.WriteLine("STARTED");

// As in a hosted service, the loop is a task of its own, and the process lives on when it ends.
var loop = args[0] switch
{
    "once" => WatchOnce(),
    "reconnect" => Reconnect(),
    "resume" => ListAndWatch("configmaps", Report),
    "count" => ListAndWatch("pods", CountFinished),
    _ => throw new ArgumentException(args[0]),
};
_ = loop.ContinueWith(ended => Console.Error.WriteLine(ended.Exception));
await Task.Delay(Timeout.Infinite);

// Nothing retries: https://github.com/dotnet/dotnet-operator-sdk/issues/739
Task WatchOnce() => Watch("configmaps?watch=true", Report);

// The simple fix. A watch that names no version begins with every object.
async Task Reconnect()
{
    while (true)
    {
        await WatchOnce().ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        await Task.Delay(1000);
    }
}

// A clean end is handled, and an expired version is not: https://github.com/kubernetes-client/csharp/issues/1233
async Task ListAndWatch(string resource, Action<string, JsonNode> handle)
{
    var list = JsonNode.Parse(await client.GetStringAsync(resource));
    var version = list["metadata"]["resourceVersion"];
    foreach (var item in list["items"].AsArray())
    {
        handle("ADDED", item);
    }
    while (true)
    {
        await Watch($"{resource}?watch=true&resourceVersion={version}", (change, item) =>
        {
            version = item["metadata"]["resourceVersion"];
            handle(change, item);
        });
    }
}

async Task Watch(string url, Action<string, JsonNode> handle)
{
    using var lines = new StreamReader(await client.GetStreamAsync(url));
    while (await lines.ReadLineAsync() is { } line)
    {
        var message = JsonNode.Parse(line);
        var change = (string)message["type"];
        handle(change == "ERROR" ? throw new IOException(line) : change, message["object"]);
    }
}

void Report(string change, JsonNode item)
{
    var meta = item["metadata"];
    Console.WriteLine($"{change} {meta["name"]} {meta["uid"]} {meta["resourceVersion"]}");
}

void CountFinished(string change, JsonNode pod)
{
    if (change != "DELETED" && (string)pod["status"]["phase"] == "Succeeded")
    {
        Report(change, pod);
    }
}
