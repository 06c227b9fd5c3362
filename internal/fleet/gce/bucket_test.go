package gce

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/api/storage/v1"

	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

func (f *fixture) openBucket() *Bucket {
	f.storage.AddBucket("packages")
	return testutil.MustGet(f.client.OpenBucket(f.t.Context(), "packages"))
}

func TestUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		bucket := f.openBucket()
		const name = "berth/ab/berth_1+2.deb"
		uploadObject := func(name string) (bool, error) {
			return bucket.Upload(t.Context(), name, io.NewSectionReader(strings.NewReader("content"), 0, 7))
		}
		assertUpload := func(expectsUpload bool) {
			t.Helper()
			testutil.AssertEqual(t, "is uploaded", testutil.MustGet(uploadObject(name)), expectsUpload)
			testutil.AssertEqual(t, "content", string(f.storage.ListObjects("packages")[name]), "content")
		}
		f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodPost {
				return false
			}
			f.intercept = nil
			testutil.RequireNoError(t, r.Body.Close())
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		}
		assertUpload(true)
		assertUpload(false)
		f.storage.PutObject("packages", name, []byte("corrupt"))
		assertUpload(true) // after the limit of one write per second

		f.storage.DenyPermissions("storage.objects.get")
		assertUpload(false)
		f.storage.DenyPermissions("storage.objects.create")
		_, err := uploadObject("other")
		assertErrorContains(t, err, "roles/storage.objectAdmin")
		_, err = f.client.OpenBucket(t.Context(), "missing")
		assertErrorContains(t, err, "gcloud storage buckets create gs://missing")
	})
}

func TestCheckAccess(t *testing.T) {
	const email = fakecompute.DefaultServiceAccount
	const member = "serviceAccount:" + email
	for name, test := range map[string]struct {
		bucketRole, bucketMember, projectRole, aclEntity, deniedPermission string
		hasCondition                                                       bool
		expected                                                           Access
	}{
		"no grant":               {expected: AccessNotFound},
		"on the bucket":          {bucketRole: ViewerRole, bucketMember: member, expected: AccessGranted},
		"to another account":     {bucketRole: ViewerRole, bucketMember: "serviceAccount:x" + email, expected: AccessNotFound},
		"public":                 {bucketRole: ViewerRole, bucketMember: "allUsers", expected: AccessGranted},
		"write only":             {bucketRole: "roles/storage.objectCreator", bucketMember: member, expected: AccessNotFound},
		"on the project":         {projectRole: "roles/storage.admin", expected: AccessGranted},
		"a basic role alone":     {projectRole: "roles/editor", expected: AccessNotFound},
		"an editor, by the ACL":  {projectRole: "roles/editor", aclEntity: "project-editors-1", expected: AccessGranted},
		"not an editor":          {aclEntity: "project-editors-1", expected: AccessNotFound},
		"a group":                {bucketRole: ViewerRole, bucketMember: "group:vms@example.com", expected: AccessUnknown},
		"a condition":            {bucketRole: ViewerRole, bucketMember: member, hasCondition: true, expected: AccessUnknown},
		"a custom role":          {projectRole: "projects/p/roles/vm", expected: AccessUnknown},
		"unreadable bucket IAM":  {deniedPermission: "storage.buckets.getIamPolicy", expected: AccessUnknown},
		"unreadable project IAM": {deniedPermission: "resourcemanager.projects.getIamPolicy", expected: AccessUnknown},
		"an editor, by the bucket": {
			projectRole: "roles/editor", bucketRole: "roles/storage.legacyObjectOwner", bucketMember: "projectEditor:" + fakecompute.ProjectID,
			expected: AccessGranted,
		},
	} {
		t.Run(name, func(t *testing.T) {
			options := fakecompute.Options{DeniedPermissions: []string{test.deniedPermission}}
			if test.projectRole != "" {
				options.ProjectRoles = map[string][]string{test.projectRole: {member}}
			}
			f := newFixture(t, options)
			bucket := f.openBucket()
			f.storage.PutObject("packages", "index", nil)
			f.storage.SetObjectACL("packages", &storage.ObjectAccessControl{Entity: test.aclEntity})
			if test.bucketRole != "" {
				binding := &storage.PolicyBindings{Role: test.bucketRole, Members: []string{test.bucketMember}}
				if test.hasCondition {
					binding.Condition = &storage.Expr{Expression: "false"}
				}
				f.storage.AddBinding("packages", binding)
			}
			f.storage.DenyPermissions(test.deniedPermission)
			testutil.AssertEqual(t, "access", bucket.CheckAccess(t.Context(), email, "index"), test.expected)

			f.storage.DenyPermissions()
			testutil.RequireNoError(t, bucket.GrantAccess(t.Context(), email))
			testutil.AssertEqual(t, "access after a grant", bucket.CheckAccess(t.Context(), email, "index"), AccessGranted)
		})
	}
}

func TestGrantAccess_ConcurrentWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		bucket := f.openBucket()
		f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPut {
				f.intercept = nil
				f.storage.AddBinding("packages", &storage.PolicyBindings{Role: ViewerRole, Members: []string{"serviceAccount:a@example.com"}})
			}
			return false
		}
		testutil.RequireNoError(t, bucket.GrantAccess(t.Context(), "b@example.com"))
		for _, email := range []string{"a@example.com", "b@example.com"} {
			testutil.AssertEqual(t, email, bucket.CheckAccess(t.Context(), email, "index"), AccessGranted)
		}
	})
}
