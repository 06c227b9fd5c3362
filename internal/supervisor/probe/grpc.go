package probe

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

// checkGRPC calls grpc.health.v1.Health/Check for service, without TLS.
func checkGRPC(ctx context.Context, address, service string) error {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithUserAgent(userAgent),
		grpc.WithMaxHeaderListSize(maxHeaderBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxBodyBytes)))
	if err != nil {
		return err
	}
	defer conn.Close()
	response, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
	switch code := status.Code(err); {
	case code == codes.Unimplemented:
		return errors.New("the server does not implement grpc.health.v1.Health")
	case code == codes.NotFound:
		return fmt.Errorf("the server has no health status for service %q", service)
	case code == codes.Unavailable:
		return dialError{errors.New("no gRPC server is available")}
	case err != nil:
		return fmt.Errorf("code %v", code)
	case response.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING:
		return fmt.Errorf("status %v", response.GetStatus())
	}
	return nil
}
