// Runs the Python step on stdin, with live logs, and prints its result. Ctrl-C stops the step.
//
// It calls SEALRUN_ADDRESS with SEALRUN_TOKEN.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"

	"example.com/sealrun"
)

func run() error {
	code, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	client, err := sealrun.NewClient(sealrun.Options{})
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	show := func(text string) { fmt.Fprint(os.Stderr, text) }
	outcome, err := client.Run(ctx, sealrun.Step{
		Code:     string(code),
		Language: sealrun.Python,
		Inputs:   map[string]any{"n": 21},
		OnStdout: show,
		OnStderr: show,
	})
	if err != nil {
		return err
	}
	var result json.RawMessage
	if err := outcome.MaskedResult(&result); err != nil {
		return err
	}
	fmt.Println(string(result))
	return nil
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
