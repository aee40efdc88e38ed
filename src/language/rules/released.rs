//! The names that no file may define, because the first release had them.
//!
//! These lists never grow. A file's own name shadows every function and library entry that is not here, so an
//! addition to either cannot change what an older file means.

pub(super) const FUNCTIONS: &str = "added all annotation became ceased changed changedExcept condition contains deleting endsWith \
    exists exists_one filter flatten flipped has hasAnnotation hasLabel label labelValue lowerAscii map matches old \
    orValue regex.replace removed replace size split startsWith trim";

pub(super) const PREDICATES: &str = "\
    annotationChanged capi._v1beta1 capi.bootstrapReady capi.clusterControlPlaneInitialized \
    capi.clusterCreateInfraProvisioned capi.clusterCreateInfraReady capi.clusterCreateNotPaused \
    capi.clusterHasTopology capi.clusterPausedTransitions capi.clusterPausedTransitionsOrInfrastructureProvisioned \
    capi.clusterPausedTransitionsOrInfrastructureReady capi.clusterTopologyVersionChanged capi.clusterUnpaused \
    capi.clusterUnpausedAndInfrastructureProvisioned capi.clusterUnpausedAndInfrastructureReady \
    capi.clusterUpdateInfraProvisioned capi.clusterUpdateInfraReady capi.clusterUpdateUnpaused \
    capi.controlPlaneInitialized capi.infrastructureReady capi.paused capi.resourceHasFilterLabel \
    capi.resourceIsChanged capi.resourceIsNotExternallyManaged capi.resourceIsTopologyOwned capi.resourceNotPaused \
    capi.resourceNotPausedAndHasFilterLabel capz._operations capz._removedExtensions capz.diskDeleteEnded \
    capz.extensionObjectName capz.extensionRemoved capz.operationEnded generationChanged labelChanged \
    metal3.hostDeletionRequested metal3.hostDeprovisionedForDeletion metal3.hostInState metal3.hostReachedDeleting \
    resourceVersionChanged";

pub(super) const MAPPERS: &str = "\
    capi.clusterToInfraCluster capi.clusterToInfraMachines capi.clusterToObjects capi.infraClusterToInfraMachines \
    capi.infraClusterToObjects capi.machineDeploymentToObjects capi.machinePoolToInfraMachinePool \
    capi.machinePoolToObjects capi.machineSetToObjects capi.machineToInfraMachine \
    capz.controlPlaneToRemovedExtensions capz.machineAndOwner metal3.hostToConsumer";

pub(super) fn is_function(name: &str) -> bool {
    FUNCTIONS.split(' ').any(|known| known == name)
}

pub(super) fn is_predicate(name: &str) -> bool {
    PREDICATES.split(' ').any(|known| known == name)
}

pub(super) fn is_mapper(name: &str) -> bool {
    MAPPERS.split(' ').any(|known| known == name)
}
