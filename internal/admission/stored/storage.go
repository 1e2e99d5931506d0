package stored

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

const fileMode = 0o644

func defaultVolume(v *corev1.VolumeSource) {
	if *v == (corev1.VolumeSource{}) {
		v.EmptyDir = &corev1.EmptyDirVolumeSource{}
	}
	ifSet(v.Secret, func(s *corev1.SecretVolumeSource) { orSet(&s.DefaultMode, fileMode) })
	ifSet(v.ConfigMap, func(s *corev1.ConfigMapVolumeSource) { orSet(&s.DefaultMode, fileMode) })
	ifSet(v.DownwardAPI, func(s *corev1.DownwardAPIVolumeSource) {
		orSet(&s.DefaultMode, fileMode)
		each(s.Items, defaultDownwardFile)
	})
	ifSet(v.Projected, func(s *corev1.ProjectedVolumeSource) {
		orSet(&s.DefaultMode, fileMode)
		each(s.Sources, defaultProjection)
	})
	ifSet(v.Ephemeral, func(s *corev1.EphemeralVolumeSource) {
		ifSet(s.VolumeClaimTemplate, func(t *corev1.PersistentVolumeClaimTemplate) { defaultClaimSpec(&t.Spec) })
	})
	ifSet(v.HostPath, defaultHostPath)
	ifSet(v.AzureDisk, defaultAzureDisk)
	ifSet(v.ISCSI, func(s *corev1.ISCSIVolumeSource) { fill(&s.ISCSIInterface, "default") })
	ifSet(v.RBD, func(s *corev1.RBDVolumeSource) { defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring) })
	ifSet(v.ScaleIO, func(s *corev1.ScaleIOVolumeSource) { fill(&s.StorageMode, "ThinProvisioned"); fill(&s.FSType, "xfs") })
}

func defaultDownwardFile(file *corev1.DownwardAPIVolumeFile) { ifSet(file.FieldRef, defaultFieldRef) }

func defaultProjection(p *corev1.VolumeProjection) {
	ifSet(p.DownwardAPI, func(s *corev1.DownwardAPIProjection) { each(s.Items, defaultDownwardFile) })
	ifSet(p.ServiceAccountToken, func(s *corev1.ServiceAccountTokenProjection) { orSet(&s.ExpirationSeconds, 3600) })
}

func defaultHostPath(s *corev1.HostPathVolumeSource) { orSet(&s.Type, "") }

func defaultAzureDisk(s *corev1.AzureDiskVolumeSource) {
	orSet(&s.CachingMode, corev1.AzureDataDiskCachingReadWrite)
	orSet(&s.Kind, corev1.AzureSharedBlobDisk)
	orSet(&s.FSType, "ext4")
	orSet(&s.ReadOnly, false)
}

func defaultRBD(pool, user, keyring *string) {
	fill(pool, "rbd")
	fill(user, "admin")
	fill(keyring, "/etc/ceph/keyring")
}

func defaultClaim(claim *corev1.PersistentVolumeClaim) {
	fill(&claim.Status.Phase, corev1.ClaimPending)
	defaultClaimSpec(&claim.Spec)
}

func defaultClaimSpec(spec *corev1.PersistentVolumeClaimSpec) {
	orSet(&spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	roundUp(spec.Resources.Limits, spec.Resources.Requests)
}

// mirrorDataSource writes each of a claim's two ways to name a source from the other.
func mirrorDataSource(spec *corev1.PersistentVolumeClaimSpec) {
	switch source, ref := spec.DataSource, spec.DataSourceRef; {
	case source != nil && ref == nil && source.Kind != "PersistentVolumeClaim" && source.Kind != "VolumeSnapshot":
		spec.DataSource = nil
	case source != nil && ref == nil:
		spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: source.APIGroup, Kind: source.Kind, Name: source.Name}
	case source == nil && ref != nil && ref.Namespace == nil:
		spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	}
}

func defaultPersistentVolume(volume *corev1.PersistentVolume) {
	fill(&volume.Status.Phase, corev1.VolumePending)
	fill(&volume.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	orSet(&volume.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	defaultPersistentSource(&volume.Spec)
}

func defaultPersistentSource(spec *corev1.PersistentVolumeSpec) {
	roundUp(spec.Capacity)
	ifSet(spec.HostPath, defaultHostPath)
	ifSet(spec.AzureDisk, defaultAzureDisk)
	ifSet(spec.ISCSI, func(s *corev1.ISCSIPersistentVolumeSource) { fill(&s.ISCSIInterface, "default") })
	ifSet(spec.RBD, func(s *corev1.RBDPersistentVolumeSource) { defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring) })
	ifSet(spec.ScaleIO, func(s *corev1.ScaleIOPersistentVolumeSource) {
		fill(&s.StorageMode, "ThinProvisioned")
		fill(&s.FSType, "xfs")
	})
}

func defaultDriver(spec *storagev1.CSIDriverSpec) {
	orSet(&spec.AttachRequired, true)
	orSet(&spec.PodInfoOnMount, false)
	orSet(&spec.StorageCapacity, false)
	orSet(&spec.RequiresRepublish, false)
	orSet(&spec.SELinuxMount, false)
	orSet(&spec.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	if len(spec.VolumeLifecycleModes) == 0 {
		spec.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
}
