#!/usr/bin/env bash
# Usage: bundled.sh COMMAND... Runs it with the bundle's libraries and Open MPI. Python must never see these.
set -euo pipefail
bundle=$(cd "$(dirname "$0")" && pwd)
libraries=${KERF_CHECK_LIBRARIES:-$("$bundle/libraries.sh")}

# Nothing is taken from an MPI or a scheduler that the host may have.
unset "${!OMPI_@}" "${!OPAL_@}" "${!PMIX_@}" "${!PMI_@}" "${!SLURM_@}"
export OPAL_PREFIX=$bundle/openmpi OPAL_SYSCONFDIR=$bundle/openmpi OPAL_PKGDATADIR=$bundle/openmpi/share/openmpi
export OMPI_MCA_mca_base_component_path=$bundle/openmpi/components
export PMIX_MCA_mca_base_component_path=$bundle/openmpi/pmix
export HWLOC_PLUGINS_PATH=$bundle/openmpi/none
# One host: no ssh, and only shared memory and loopback.
export OMPI_MCA_plm=isolated OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
export OMPI_MCA_oob_tcp_if_include=lo
unset NCCL_COMM_ID NCCL_HOSTID
export NCCL_SOCKET_IFNAME='=lo' NCCL_SOCKET_FAMILY=AF_INET NCCL_NET=Socket NCCL_NET_PLUGIN=none NCCL_IB_DISABLE=1
# NCCL's health service would listen on a fixed port, which other jobs on the host share.
export NCCL_RAS_ENABLE=0 NCCL_DEBUG=${NCCL_DEBUG:-WARN}
# Containers often forbid one process to read another's memory.
export OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

export KERF_CUDA_PLUGIN=$bundle/bin/libkerf_cuda.so
LD_LIBRARY_PATH=$libraries exec "$@"
