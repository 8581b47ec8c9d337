import java.io.FileInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.Socket;
import java.security.KeyStore;
import java.security.Security;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/** A TLS client that sends its standard input and prints the reply. */
public final class Client {
    /** The arguments are an address, a port, a name and a root, then settings as NAME=VALUE. */
    public static void main(String[] arguments) throws Exception {
        for (int index = 4; index < arguments.length; index++) {
            String[] setting = arguments[index].split("=", 2);
            System.setProperty(setting[0], setting[1]);
        }
        String limit = System.getProperty("key-limit");
        if (limit != null) {
            Security.setProperty("jdk.tls.keyLimits", "AES/GCM/NoPadding KeyUpdate " + limit);
        }
        SSLContext context = trusting(arguments[3]);
        byte[] request = System.in.readAllBytes();
        int port = Integer.parseInt(arguments[1]);
        for (int count = Integer.getInteger("connections", 1); count > 0; count--) {
            Socket plain = new Socket(InetAddress.getByName(arguments[0]), port);
            try (SSLSocket socket = (SSLSocket) context.getSocketFactory().createSocket(plain, arguments[2], port, true)) {
                exchange(socket, request, System.getProperty("end", "wait"));
            }
        }
        System.out.flush();
    }

    private static SSLContext trusting(String root) throws Exception {
        KeyStore roots = KeyStore.getInstance("JKS");
        roots.load(null);
        try (FileInputStream file = new FileInputStream(root)) {
            roots.setCertificateEntry("root", CertificateFactory.getInstance("X.509").generateCertificate(file));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(roots);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }

    private static void exchange(SSLSocket socket, byte[] request, String end) throws Exception {
        SSLParameters parameters = socket.getSSLParameters();
        parameters.setEndpointIdentificationAlgorithm("HTTPS");
        parameters.setProtocols(new String[] {"TLSv" + System.getProperty("version", "1.3")});
        socket.setSSLParameters(parameters);
        socket.startHandshake();
        if (end.equals("close")) {
            // The upstream speaks first, so that no byte is unread when the socket closes.
            socket.getInputStream().read();
            socket.getOutputStream().write(request);
            return;
        }
        Thread sender = new Thread(() -> {
            try {
                socket.getOutputStream().write(request);
                if (end.equals("half-close")) {
                    socket.shutdownOutput();
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
        sender.start();
        byte[] buffer = new byte[1 << 16];
        for (int count; (count = socket.getInputStream().read(buffer)) > 0; ) {
            System.out.write(buffer, 0, count);
            if (end.equals("nul") && buffer[count - 1] == 0) {
                break;
            }
        }
        sender.join();
    }
}
