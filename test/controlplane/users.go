package controlplane

import (
	"context"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// User is a service account in the default namespace.
type User struct {
	// Name is the user name that the server reports.
	Name string

	plane   *ControlPlane
	account string
}

// User creates a user who may do nothing but discovery.
func (c *ControlPlane) User(tb testing.TB) *User {
	tb.Helper()
	account, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(tb.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: "user-"}}, metav1.CreateOptions{})
	testkit.Must(tb, err)
	return &User{Name: "system:serviceaccount:default:" + account.Name, plane: c, account: account.Name}
}

// Token issues a new token, good for an hour.
func (u *User) Token(tb testing.TB) string {
	tb.Helper()
	issued, err := u.plane.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).CreateToken(tb.Context(),
		u.account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	testkit.Must(tb, err)
	return issued.Status.Token
}

// Config returns a configuration with a new token.
func (u *User) Config(tb testing.TB) *rest.Config {
	tb.Helper()
	cfg := u.plane.Config()
	cfg.BearerToken = u.Token(tb)
	return cfg
}

// Delete makes the user's tokens invalid. The server remembers a good token for
// 10 s, and never ends a watch that is already open.
func (u *User) Delete(tb testing.TB) {
	tb.Helper()
	testkit.Must(tb, u.plane.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Delete(tb.Context(), u.account, metav1.DeleteOptions{}))
}

// Grant allows verbs on a resource in a namespace, or everywhere if that is
// empty. Both Grant and revoke return once the authorizer has caught up.
func (u *User) Grant(tb testing.TB, namespace string, resource schema.GroupResource, verbs ...string) (revoke func()) {
	tb.Helper()
	ctx, rbac := tb.Context(), u.plane.Client.RbacV1()
	role, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{GenerateName: u.account + "-"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: verbs}},
	}, metav1.CreateOptions{})
	testkit.Must(tb, err)

	meta := metav1.ObjectMeta{Name: role.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: u.Name}}
	ref := rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	if namespace == metav1.NamespaceAll {
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}, metav1.CreateOptions{})
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}, metav1.CreateOptions{})
	}
	testkit.Must(tb, err)

	access := &authorizationv1.ResourceAttributes{Namespace: namespace, Group: resource.Group, Resource: resource.Resource, Verb: verbs[0]}
	u.awaitAccess(tb, access, true)
	return func() {
		tb.Helper()
		testkit.Must(tb, rbac.ClusterRoles().Delete(ctx, role.Name, metav1.DeleteOptions{}))
		u.awaitAccess(tb, access, false)
	}
}

func (u *User) awaitAccess(tb testing.TB, access *authorizationv1.ResourceAttributes, allowed bool) {
	tb.Helper()
	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: u.Name, ResourceAttributes: access}}
	await(tb, "the authorizer to catch up", func(ctx context.Context) (bool, error) {
		answer, err := u.plane.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed == allowed, err
	})
}
