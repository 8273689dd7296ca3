package sim

import "flag"

var contract = flag.String("contract", "", "")
