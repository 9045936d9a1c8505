package sealrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "example.com/sealrun/gen/sealrun/runner/v1"
)

// A newer client may have saved fields that this one doesn't know.
var savedForm = protojson.UnmarshalOptions{DiscardUnknown: true}

// Outcome is how a step ended. Pass it as a later step's block or input, and its secrets stay masked there.
//
// encoding/json saves and restores it, in a form that every client reads. That form holds the raw result.
type Outcome struct {
	Stdout, Stderr string
	proto          *runnerv1.Outcome
}

// Proto is the API's whole message, with a result that came in chunks put back in.
func (o *Outcome) Proto() *runnerv1.Outcome { return o.proto }

// Status says how the step ended.
func (o *Outcome) Status() runnerv1.Status { return o.proto.GetStatus() }

// Err is a *StepFailure unless the step succeeded.
func (o *Outcome) Err() error {
	if o.Status() != runnerv1.Status_STATUS_SUCCEEDED {
		return &StepFailure{Outcome: o}
	}
	return nil
}

// Result decodes the result, which may hold secrets, as json.Unmarshal would. In an `any` a number becomes a
// json.Number, which keeps its digits. A result that the server holds needs a *Handle.
func (o *Outcome) Result(into any) error { return o.decode(o.proto.GetResult(), into) }

// MaskedResult is the same with its secrets masked, for a model or a log.
func (o *Outcome) MaskedResult(into any) error {
	return o.decode(orDefault(o.proto.GetMaskedResult(), o.proto.GetResult()), into)
}

func (o *Outcome) decode(value *runnerv1.Value, into any) error {
	if err := o.Err(); err != nil {
		return err
	}
	handle, wantsHandle := into.(*Handle)
	switch {
	case isHandle(value) && wantsHandle:
		handle.proto = value
		return nil
	case isHandle(value):
		return errors.New("sealrun: the server holds this result, so decode it into a *Handle")
	case typeHoldsSaved(into):
		// The step's code would otherwise choose which of the tenant's files the handle names.
		return errors.New("sealrun: this result is data, and can't be decoded into a Handle or an Outcome")
	}
	decoder := json.NewDecoder(strings.NewReader(orDefault(value.GetJson(), "null")))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// Files are those that the step left, by their paths below $STEP_OUT.
func (o *Outcome) Files() map[string]Handle {
	files := map[string]Handle{}
	for _, file := range o.proto.GetFiles() {
		files[file.Name] = Handle{proto: file.Value}
	}
	return files
}

// String never shows the result, which may hold secrets.
func (o Outcome) String() string {
	return fmt.Sprintf("Outcome(%s, run %s)", o.Status(), o.proto.GetRunId())
}

// MarshalJSON saves the outcome.
func (o Outcome) MarshalJSON() ([]byte, error) {
	if o.proto == nil {
		return []byte("null"), nil
	}
	return protojson.Marshal(&runnerv1.RunResponse{Outcome: o.proto, Stdout: o.Stdout, Stderr: o.Stderr})
}

// UnmarshalJSON restores an outcome. Give it only what you saved yourself.
func (o *Outcome) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	var run runnerv1.RunResponse
	// The parser's own error may quote a secret.
	if savedForm.Unmarshal(text, &run) != nil || run.GetOutcome().GetRunId() == "" {
		return errors.New("sealrun: this is not a saved outcome")
	}
	*o = Outcome{proto: run.Outcome, Stdout: run.Stdout, Stderr: run.Stderr}
	return nil
}
