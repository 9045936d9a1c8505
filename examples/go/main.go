// Runs the Python step on stdin, with live logs, and prints its result.
//
// It calls SEALRUN_ADDRESS, a server on this machine, with SEALRUN_TOKEN.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	runner "example.com/stubs/sealrun/runner/v1"
	types "example.com/stubs/sealrun/type/v1"
)

// execute returns the step's result as JSON text.
func execute(ctx context.Context, client runner.RunnerServiceClient, step *runner.Step) (string, error) {
	stream, err := client.Execute(ctx, &runner.ExecuteRequest{Step: step})
	if err != nil {
		return "", err
	}
	var chunks []byte // A large result comes before the outcome, in pieces.
	for {
		message, err := stream.Recv()
		if err != nil {
			return "", err
		}
		switch event := message.Event.(type) {
		case *runner.ExecuteResponse_Stdout:
			fmt.Fprint(os.Stderr, event.Stdout)
		case *runner.ExecuteResponse_Stderr:
			fmt.Fprint(os.Stderr, event.Stderr)
		case *runner.ExecuteResponse_ResultChunk:
			chunks = append(chunks, event.ResultChunk...)
		case *runner.ExecuteResponse_Outcome:
			if event.Outcome.Status != runner.Status_STATUS_SUCCEEDED {
				cause := event.Outcome.GetError()
				return "", fmt.Errorf("line %d: %s: %s", cause.GetLine(), cause.GetReason(), cause.GetMessage())
			}
			if chunks != nil {
				return string(chunks), nil
			}
			return event.Outcome.GetResult().GetJson(), nil
		}
	}
}

func run() error {
	code, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	// These credentials refuse any other machine. For one, use credentials.NewTLS.
	conn, err := grpc.Dial(os.Getenv("SEALRUN_ADDRESS"), grpc.WithTransportCredentials(local.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Getenv("SEALRUN_TOKEN"))
	result, err := execute(ctx, runner.NewRunnerServiceClient(conn), &runner.Step{
		Language: types.Language_LANGUAGE_PYTHON,
		Code:     string(code),
		Inputs:   map[string]*runner.Value{"n": {Kind: &runner.Value_Json{Json: "21"}}},
	})
	if err == nil {
		fmt.Println(result)
	}
	return err
}

func main() {
	if err := run(); err != nil {
		for _, detail := range status.Convert(err).Details() {
			if info, ok := detail.(*errdetails.ErrorInfo); ok {
				fmt.Fprintln(os.Stderr, "reason:", info.Reason)
			}
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
