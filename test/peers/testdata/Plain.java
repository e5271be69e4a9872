// One list and one watch with java.net.http. Java has no JSON reader, so this uses patterns.
//
//	java Plain http|websocket NAMESPACE

import module java.base;
import module java.net.http;

final String kubeconfig = read(System.getenv("KUBECONFIG"));
final String authorization = "Bearer " + setting("token");

void main(String[] args) throws Exception {
    var client = HttpClient.newBuilder().sslContext(trust(setting("certificate-authority-data"))).build();
    var url = setting("server") + "/api/v1/namespaces/" + args[1] + "/configmaps";
    var first = get(client, url).collect(Collectors.joining());
    report("ADDED", first);
    url += "?watch=true&resourceVersion=" + find("\"resourceVersion\":\"(\\d+)", first);
    if (args[0].equals("http")) {
        get(client, url).forEach(this::handle);
    } else {
        watchOverWebSocket(client, url);
    }
}

// As fabric8 does by default. Each message is one event.
void watchOverWebSocket(HttpClient client, String url) {
    var closed = new CompletableFuture<Void>();
    var message = new StringBuilder();
    var listener = new WebSocket.Listener() {
        public CompletionStage<?> onText(WebSocket socket, CharSequence part, boolean last) {
            message.append(part);
            if (last) {
                handle(message.toString());
                message.setLength(0);
            }
            socket.request(1);
            return null;
        }

        public CompletionStage<?> onClose(WebSocket socket, int code, String reason) {
            closed.complete(null);
            return null;
        }

        public void onError(WebSocket socket, Throwable error) {
            closed.completeExceptionally(error);
        }
    };
    client.newWebSocketBuilder().header("Authorization", authorization).header("Origin", setting("server"))
            .buildAsync(URI.create(url.replace("https:", "wss:")), listener).join();
    closed.join();
}

Stream<String> get(HttpClient client, String url) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", authorization).build();
    var response = client.send(request, HttpResponse.BodyHandlers.ofLines());
    if (response.statusCode() != 200) {
        throw new IOException(response.toString());
    }
    return response.body();
}

void handle(String event) {
    var change = find("^\\{\"type\":\"(\\w+)", event);
    if (change.equals("ERROR")) {
        throw new IllegalStateException(event);
    }
    report(change, event);
}

void report(String change, String json) {
    Pattern.compile("\"name\":\"([^\"]+)\",\"namespace\":\"[^\"]+\",\"uid\":\"([^\"]+)\",\"resourceVersion\":\"(\\d+)")
            .matcher(json).results().forEach(m -> IO.println(String.join(" ", change, m.group(1), m.group(2), m.group(3))));
}

SSLContext trust(String authority) throws Exception {
    var pem = new ByteArrayInputStream(Base64.getDecoder().decode(authority));
    var store = KeyStore.getInstance("PKCS12");
    store.load(null, null);
    for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
        store.setCertificateEntry("authority" + store.size(), certificate);
    }
    var managers = TrustManagerFactory.getInstance("PKIX");
    managers.init(store);
    var tls = SSLContext.getInstance("TLS");
    tls.init(null, managers.getTrustManagers(), null);
    return tls;
}

String setting(String name) {
    return find(name + "\"?: *\"?([^\\s\",]+)", kubeconfig);
}

String find(String pattern, String text) {
    return Pattern.compile(pattern).matcher(text).results().findFirst().orElseThrow().group(1);
}

String read(String path) {
    try {
        return Files.readString(Path.of(path));
    } catch (IOException e) {
        throw new UncheckedIOException(e);
    }
}
