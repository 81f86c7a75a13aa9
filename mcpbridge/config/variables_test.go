package config

import (
	"slices"
	"strings"
	"testing"
)

func TestIsSecretVariable(t *testing.T) {
	for isSecret, assignments := range map[bool][]string{
		true: {
			"DB_PASSWORD=hunter2", "PGPASSWORD=postgres", "DB_PW=abc1", "API_KEYS=a,b", "BASIC_AUTH=me:pw", "CARD_PIN=4711",
			"X=ghp_Zx81kQm2Lr7Tb4Vc9Nd3Hs6Jw0Fy5Ga1Ep8Uo", "X=9f86d081884c7d659a2feaa0c55ad015", "X=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
			"X=123e4567-e89b-12d3-a456-426614174000", "DATABASE_URL=postgres://app:pw@db/app", "ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE",
			"HOOK_URL=https://hooks.example.com/services/T1/Zx81kQm2Lr7Tb4Vc9Nd3Hs6J", "PROJECT_KEY=phc_Zx81kQm2Lr7Tb4Vc9Nd3",
		},
		false: {
			"AWS_REGION=us-east-1", "DB_USER=postgres", "STAGE=production", "MAX_TOKENS=4096", "TOKEN_TTL=3600", "JIRA_PROJECT_KEY=ENG",
			"X=claude-3-5-sonnet-20241022", "X=MyCompanyProductionDb", "TENANT_ID=123e4567-e89b-12d3-a456-426614174000",
			"API_URL=https://a1b2c3d4e5f6g7h8i9.example.com/api/v2/2024-11-05", "DATABASE_URL=postgres://app@db/app", "USE_AUTH=true",
			"SOURCE=git+https://example.com/a/b@9f86d081884c7d659a2feaa0c55ad015a3bf4f1b", "X=someone@example.com",
		},
	} {
		for _, assignment := range assignments {
			if name, value, _ := strings.Cut(assignment, "="); IsSecretVariable(name, value) != isSecret {
				t.Errorf("%s: expected %v", assignment, isSecret)
			}
		}
	}
}

func TestListPublicNames(t *testing.T) {
	names := ListPublicNames(
		map[string]string{
			"PGUSER": "n1", "POSTGRES_DB": "n2", "URL": "postgres://n3:hidden@db:5432/n4?ssl=1", "DB_PASSWORD": "hidden",
			"CONNECTION": "Server=db;User Id=n5;Password=hidden;Database=n6",
		},
		[]string{"--user", "n7", "--db-name=n8", "--password", "hidden", "-U", "n9"},
	)
	slices.Sort(names)
	if actual := strings.Join(slices.Compact(names), " "); actual != "n1 n2 n3 n4 n5 n6 n7 n8 n9" {
		t.Error(actual)
	}
}

func TestMaskArgsHidesTokenInURLPath(t *testing.T) {
	actual := MaskArgs([]string{"https://me:pw@example.com/s/Zx81kQm2Lr7Tb4Vc9Nd3Hs6J/mcp?key=abc"})[0]
	if actual != "https://me:[redacted:PASSWORD]@example.com/s/[redacted:TOKEN]/mcp?key=[redacted:KEY]" {
		t.Error(actual)
	}
}
