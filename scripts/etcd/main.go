// Command etcd is the etcd that the live tests run on. The API server needs a newer one for streaming lists
// than conda-forge has.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
