// spiffe-peer is the other end in the SPIFFE tests: a Workload API on grpc-go, and workloads on go-spiffe.
//
//	spiffe-peer agent SOCKET               hands out the state on each line of its input, until that ends
//	spiffe-peer server SOCKET ID           prints its address, lets in that ID alone, and greets it
//	spiffe-peer client SOCKET ADDRESS ID   expects that ID of the server, and prints the server's first line
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
)

func main() {
	log.SetFlags(0)
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "agent":
		runAgent(args[1])
	case len(args) == 3 && args[0] == "server":
		serve(source(args[1]), only(args[2]))
	case len(args) == 4 && args[0] == "client":
		own := source(args[1])
		connection := must(tls.Dial("tcp", args[2], tlsconfig.MTLSClientConfig(own, own, only(args[3]))))
		fmt.Print(must(bufio.NewReader(connection).ReadString('\n')))
	default:
		log.Fatal("usage: spiffe-peer agent|server|client ...")
	}
}

func serve(own *workloadapi.X509Source, clients tlsconfig.Authorizer) {
	listener := must(tls.Listen("tcp", "127.0.0.1:0", tlsconfig.MTLSServerConfig(own, own, clients)))
	fmt.Println(listener.Addr())
	for {
		connection := must(listener.Accept()).(*tls.Conn)
		if connection.Handshake() == nil {
			fmt.Fprintln(connection, "hello", connection.ConnectionState().PeerCertificates[0].URIs[0])
		}
		connection.Close()
	}
}

func source(socket string) *workloadapi.X509Source {
	options := workloadapi.WithClientOptions(workloadapi.WithAddr("unix://" + socket))
	return must(workloadapi.NewX509Source(context.Background(), options))
}

func only(id string) tlsconfig.Authorizer {
	return tlsconfig.AuthorizeID(spiffeid.RequireFromString(id))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
