package finding

// furtherIstioCodes are for the findings that istioctl divides more finely than the catalogue does.
var furtherIstioCodes = map[Code][]string{
	CompetingObjects:       {"IST0110", "IST0111", "IST0159", "IST0160"},
	CredentialMissing:      {"IST0161"},
	DelegateBroken:         {"IST0101"},
	DestinationRuleUnused:  {"IST0174"},
	InjectionSetting:       {"IST0107", "IST0108", "IST0123", "IST0125", "IST0135", "IST0144"},
	JWTNotValidated:        {"IST0149"},
	MTLSMismatch:           {"IST0113"},
	PatchIgnored:           {"IST0152", "IST0153", "IST0154"},
	PatchOrder:             {"IST0151", "IST0153"},
	PatchWithoutPriority:   {"IST0155"},
	PortProtocol:           {"IST0137"},
	SelectorMatchesNothing: {"IST0101"},
	ServiceEntryConflict:   {"IST0134", "IST0177"},
	UndefinedGateway:       {"IST0165"},
	UndefinedProvider:      {"IST0157"},
	UnreachableRoute:       {"IST0131"},
	UnverifiedServer:       {"IST0129"},
}

// IstioCodes lists every code of istioctl's that a finding of this code may carry.
func (e Entry) IstioCodes() []string {
	if e.IstioCode == "" {
		return furtherIstioCodes[e.Code]
	}
	return append([]string{e.IstioCode}, furtherIstioCodes[e.Code]...)
}
