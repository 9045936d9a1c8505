package sealrun

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "example.com/sealrun/gen/sealrun/runner/v1"
)

const chunkBytes = 1 << 20

// Handle is a file, a stored value or a table that the server holds. It can be a step's input.
//
// encoding/json saves and restores it, in a form that every client reads. Only this type makes a handle:
// data that merely looks like a saved one stays data.
type Handle struct {
	proto *runnerv1.Value
}

// Proto is the API's message, with the name, the size and the rest.
func (h Handle) Proto() *runnerv1.Value { return h.proto }

// MarshalJSON saves the handle.
func (h Handle) MarshalJSON() ([]byte, error) {
	if h.proto == nil {
		return []byte("null"), nil
	}
	return protojson.Marshal(h.proto)
}

// UnmarshalJSON restores a handle. Give it only what you saved yourself.
func (h *Handle) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	var value runnerv1.Value
	if savedForm.Unmarshal(text, &value) != nil || !isHandle(&value) {
		return errors.New("sealrun: this is not a saved handle")
	}
	h.proto = &runnerv1.Value{Kind: value.Kind}
	return nil
}

func storedID(value *runnerv1.Value) string {
	return orDefault(value.GetFile().GetId(), value.GetStored().GetId())
}

func isHandle(value *runnerv1.Value) bool {
	return storedID(value) != "" || value.GetTable().GetName() != ""
}

// Upload stores a file of this name, or with no name JSON text.
func (c *Client) Upload(ctx context.Context, name string, content io.Reader) (Handle, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // An upload that isn't finished leaves nothing behind.
	stream, err := runnerv1.NewValueServiceClient(c).UploadValue(ctx)
	if err != nil {
		return Handle{}, err
	}
	// Sending gives io.EOF once the server has ended the call, and its reply then says why.
	if err := sendParts(stream, name, content); err != nil && err != io.EOF {
		return Handle{}, err
	}
	value, err := stream.CloseAndRecv()
	return Handle{proto: value}, err
}

func sendParts(stream runnerv1.ValueService_UploadValueClient, name string, content io.Reader) error {
	start := &runnerv1.UploadStart{}
	if name != "" {
		start.File = &runnerv1.File{Name: name}
	}
	if err := stream.Send(&runnerv1.UploadValueRequest{Part: &runnerv1.UploadValueRequest_Start{Start: start}}); err != nil {
		return err
	}
	digest := sha256.New()
	for {
		chunk, err := io.ReadAll(io.LimitReader(content, chunkBytes))
		if err != nil {
			return err
		}
		if len(chunk) == 0 {
			break
		}
		digest.Write(chunk)
		if err := stream.Send(&runnerv1.UploadValueRequest{Part: &runnerv1.UploadValueRequest_Chunk{Chunk: chunk}}); err != nil {
			return err
		}
	}
	finish := &runnerv1.UploadFinish{Sha256: hex.EncodeToString(digest.Sum(nil))}
	return stream.Send(&runnerv1.UploadValueRequest{Part: &runnerv1.UploadValueRequest_Finish{Finish: finish}})
}

// Download writes the content of a file or a stored value. After a broken call it resumes from the last byte.
func (c *Client) Download(ctx context.Context, handle Handle, to io.Writer) error {
	id := storedID(handle.proto)
	if id == "" {
		return errors.New("sealrun: only a file or a stored value can be downloaded")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var offset int64
	return c.retrying(ctx, true, func(progressed func()) error {
		request := &runnerv1.DownloadValueRequest{Id: id, Offset: offset}
		stream, err := runnerv1.NewValueServiceClient(c).DownloadValue(ctx, request)
		if err != nil {
			return err
		}
		for {
			reply, err := stream.Recv()
			if err == io.EOF {
				return nil
			}
			if err != nil {
				return err
			}
			if _, err := to.Write(reply.Chunk); err != nil {
				return err
			}
			offset += int64(len(reply.Chunk))
			progressed()
		}
	})
}
