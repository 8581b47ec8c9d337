package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
)

// agent gives every caller the same state. As SPIRE does, it denies them while that holds no identity.
type agent struct {
	workload.UnimplementedSpiffeWorkloadAPIServer
	lock    sync.Mutex
	state   *workload.X509SVIDResponse
	changed chan struct{}
}

func runAgent(socket string) {
	a := &agent{changed: make(chan struct{})}
	server := grpc.NewServer()
	workload.RegisterSpiffeWorkloadAPIServer(server, a)
	input := json.NewDecoder(os.Stdin)
	for number := 1; input.More(); number++ {
		var line json.RawMessage
		state := &workload.X509SVIDResponse{}
		must(0, input.Decode(&line))
		must(0, protojson.Unmarshal(line, state))
		a.lock.Lock()
		close(a.changed)
		a.state, a.changed = state, make(chan struct{})
		a.lock.Unlock()
		if number == 1 {
			os.Remove(socket)
			go server.Serve(must(net.Listen("unix", socket)))
		}
		fmt.Printf("state %d.\n", number)
	}
}

func (a *agent) FetchX509SVID(_ *workload.X509SVIDRequest, stream grpc.ServerStreamingServer[workload.X509SVIDResponse]) error {
	if !slices.Equal(metadata.ValueFromIncomingContext(stream.Context(), "workload.spiffe.io"), []string{"true"}) {
		return status.Error(codes.InvalidArgument, "security header missing from request")
	}
	for {
		a.lock.Lock()
		state, changed := a.state, a.changed
		a.lock.Unlock()
		if len(state.Svids) == 0 {
			return status.Error(codes.PermissionDenied, "no identity issued")
		}
		if err := stream.Send(state); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}
