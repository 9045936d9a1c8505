# For scripts/generate_go_stubs.sh. The stubs are committed, since Go runs no generator when it installs a module.
version: v2
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/sealrun/gen
plugins:
  - local: /usr/bin/protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: /usr/bin/protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
