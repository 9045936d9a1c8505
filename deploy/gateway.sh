#!/bin/bash
# The gRPC gateway: the image's `sealrun-gateway`. SIGTERM lets running calls end, where HAProxy would cut them.
haproxy -db -f /etc/sealrun/haproxy.cfg &
trap 'kill -USR1 $!; wait $!' TERM
wait $!
