// Command app is the demo's application. It answers every request, and every line of plain TCP, with its own name.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
)

func main() {
	name := flag.String("name", "app", "what to answer with")
	listen := flag.String("listen", "127.0.0.1:8080", "where to listen")
	tcp := flag.String("tcp", "", "where to listen for plain TCP, if anywhere")
	flag.Parse()
	if *tcp != "" {
		go func() { log.Fatal(serveTCP(*tcp, *name)) }()
	}
	log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, *name)
	})))
}

func serveTCP(address, name string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Fprintln(conn, name)
			}
			_ = conn.Close()
		}()
	}
}
