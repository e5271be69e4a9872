//go:build unix

package deploy_test

import (
	"fmt"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/rig"
)

// A grant is the smallest right that could be taken out of a role.
type grant struct {
	verb, group, resource string
	name                  string // empty for every object
	everywhere            bool
}

func grantsOf(rules []rbacv1.PolicyRule, everywhere bool) (grants []grant) {
	for _, rule := range rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, name := range names {
					for _, verb := range rule.Verbs {
						grants = append(grants, grant{verb, group, resource, name, everywhere})
					}
				}
			}
		}
	}
	return grants
}

// refusal matches what the server says to a user who lacks g, in JSON or not.
func (g grant) refusal() string {
	return fmt.Sprintf(`cannot %s resource \\*"%s\\*"`, g.verb, g.resource)
}

// withoutEach runs a test for each grant, in a namespace where the manifest's
// service account has all the others.
func (m *manifest) withoutEach(t *testing.T, test func(t *testing.T, namespace string, missing grant)) {
	t.Helper()
	for i, missing := range m.grants {
		t.Run(missing.verb+" "+missing.resource, func(t *testing.T) {
			t.Parallel()
			namespace, others := restrictedNamespace(t), slices.Delete(slices.Clone(m.grants), i, i+1)
			for _, g := range others {
				m.give(t, namespace, g)
			}
			m.awaitGrants(t, namespace, others)
			test(t, namespace, missing)
		})
	}
}

func (m *manifest) give(t *testing.T, namespace string, g grant) {
	t.Helper()
	rule := rbacv1.PolicyRule{Verbs: []string{g.verb}, APIGroups: []string{g.group}, Resources: []string{g.resource}}
	if g.name != "" {
		rule.ResourceNames = []string{g.name}
	}
	rbac, meta := cluster.Client.RbacV1(), metav1.ObjectMeta{GenerateName: namespace + "-"}
	role, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}}, metav1.CreateOptions{})
	rig.Must(t, err)

	ref := rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: m.user(namespace)}}
	if g.everywhere {
		_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
	} else {
		_, err = rbac.RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
	}
	rig.Must(t, err)
}

func (m *manifest) user(namespace string) string {
	return "system:serviceaccount:" + namespace + ":" + m.spec().ServiceAccountName
}

// may asks the server whether the service account in a namespace has a right.
func (m *manifest) may(t *testing.T, namespace string, g grant) bool {
	t.Helper()
	access := &authorizationv1.ResourceAttributes{Verb: g.verb, Group: g.group, Resource: g.resource, Name: g.name}
	if !g.everywhere {
		access.Namespace = namespace
	}
	review, err := cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: m.user(namespace), ResourceAttributes: access},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	return review.Status.Allowed
}

// awaitGrants keeps an authorizer that lags from passing for a missing right.
func (m *manifest) awaitGrants(t *testing.T, namespace string, grants []grant) {
	t.Helper()
	for _, g := range grants {
		rig.Await(t, func() error {
			if !m.may(t, namespace, g) {
				return fmt.Errorf("%s lacks %+v", m.user(namespace), g)
			}
			return nil
		})
	}
}
