package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type service struct {
	pb.UnimplementedTestServiceServer
}

func serveGRPC(listener net.Listener, config *tls.Config) {
	var options []grpc.ServerOption
	if config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server := grpc.NewServer(options...)
	pb.RegisterTestServiceServer(server, service{})
	checks := health.NewServer()
	checks.SetServingStatus("up", healthpb.HealthCheckResponse_SERVING)
	checks.SetServingStatus("down", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(server, checks)
	check(server.Serve(listener))
}

// UnaryCall echoes the payload, and the "note" metadata as a trailer.
func (service) UnaryCall(ctx context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if wanted := request.ResponseStatus; wanted != nil {
		return nil, status.Error(codes.Code(wanted.Code), wanted.Message)
	}
	notes := metadata.ValueFromIncomingContext(ctx, "note")
	return &pb.SimpleResponse{Payload: request.Payload}, grpc.SetTrailer(ctx, metadata.MD{"note": notes})
}

func (service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: request.Payload}); err != nil {
			return err
		}
	}
}

func callGRPC(address string, config *tls.Config, call string) {
	connection := must(grpc.NewClient(address, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(config))))
	client := pb.NewTestServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	switch call {
	case "unary":
		var trailer metadata.MD
		ctx = metadata.AppendToOutgoingContext(ctx, "note", "hello")
		request := &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, 1_000_000)}}
		response, err := client.UnaryCall(ctx, request, grpc.Trailer(&trailer))
		fmt.Println(status.Code(err), len(response.GetPayload().GetBody()), trailer.Get("note"))
	case "failing":
		wanted := &pb.EchoStatus{Code: int32(codes.NotFound), Message: "no such thing"}
		_, err := client.UnaryCall(ctx, &pb.SimpleRequest{ResponseStatus: wanted})
		fmt.Println(status.Code(err), status.Convert(err).Message())
	case "duplex":
		// Each message waits for the echo of the one before, so any buffering stalls the call.
		stream := must(client.FullDuplexCall(ctx))
		for _, word := range []string{"one", "two", "three"} {
			check(stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte(word)}}))
			fmt.Printf("%s ", must(stream.Recv()).Payload.Body)
		}
		check(stream.CloseSend())
		_, err := stream.Recv()
		fmt.Println(err)
	default:
		log.Fatalf("unknown call %q", call)
	}
}
