"""How often each rule must really be checked, as an average for one run.

A rule whose premise never holds proves nothing. Each floor is about half of what is measured.
"""

# With fewer runs than this, an average says too little.
LEAST_RUNS = 40

FLOORS = {
    "reservations": {
        "no_node_is_overcommitted": 20,
        "neighbours_get_along": 15,
        "only_owners_are_members": 11,
        "no_pod_is_in_two_reservations": 4,
        "single_use_means_once": 0.6,
        "the_quantity_reserved_never_dips": 4,
        "the_end_is_final": 6,
        "every_pod_that_fits_is_bound": 1,
        "every_reservation_that_fits_is_placed": 0.4,
        "no_room_idles_beside_an_owner": 0.7,
        "no_empty_reservation_could_move": 0.3,
        "every_status_is_true": 1,
        "used_reservations_have_ended": 0.2,
        "no_set_is_short_or_long": 0.7,
    },
    "beside": {
        "no_outsider_gets_reserved_room": 0.6,
        "idle_room_is_never_left_open": 2.7,
        "no_placeholder_leaks": 1,
        "all_idle_room_is_covered": 1.1,
        "owners_can_end_without_warning": 0.35,
        "no_node_is_overcommitted": 4.5,
        "neighbours_get_along": 7,
        "only_owners_are_members": 11,
        "no_pod_is_in_two_reservations": 3,
        "single_use_means_once": 0.2,
        "the_quantity_reserved_never_dips": 2.7,
        "the_end_is_final": 5,
        "every_pod_that_fits_is_bound": 1,
        "every_reservation_that_fits_is_placed": 0.7,
        "no_room_idles_beside_an_owner": 0.8,
        "no_empty_reservation_could_move": 0.3,
        "every_status_is_true": 1,
        "used_reservations_have_ended": 0.1,
        "no_set_is_short_or_long": 0.7,
        "every_overrun_is_seen": 0.2,
    },
    "pools": {
        "no_pod_is_marked_beside_its_claim": 20,
        "no_pod_is_bound_to_a_closed_node": 6,
        "launching_never_loops": 1,
        "launches_keep_to_the_ceiling": 0.2,
        "disruptions_keep_to_the_ceiling": 1,
        "evictions_wait_for_all_replacements": 0.3,
        "only_draining_nodes_lose_pods": 0.4,
        "no_replacement_is_taken_for_a_race": 3,
        "every_deletion_says_why": 1,
        "limits_never_sum_above_the_quotas": 3.5,
        "no_claim_is_made_twice": 4,
        "no_launch_past_a_limit": 4,
        "no_quota_is_lent_twice": 1.5,
        "no_loan_in_flight_is_given_away": 0.05,
        "no_second_node_for_one_pod": 4,
        "karpenter_keeps_its_part": 1.5,
        "no_node_is_overcommitted": 5,
        "only_empty_nodes_are_deleted": 2,
        "cordons_and_taints_are_kept": 0.4,
        "limits_follow_the_quotas": 3,
        "no_pod_waits_beside_free_room": 0.7,
        "needless_claims_are_deleted": 0.5,
        "claims_in_flight_are_guarded": 0.2,
        "no_overdraft_lasts": 2,
        "every_loan_is_settled": 2,
        "no_pod_waits_for_quota_that_is_there": 0.5,
        "every_lender_has_reclaimed": 0.2,
        "drifted_nodes_are_replaced": 0.5,
        "the_cohorts_status_is_true": 2,
        "the_right_nodes_are_guarded": 1.3,
        "nothing_is_left_half_done": 1.3,
    },
    "fleet": {
        "never_more_than_wanted": 11,
        "never_the_same_room_twice": 7,
        "no_placed_replica_is_lost": 2.5,
        "rivals_stay_apart": 1,
        "evictions_purge_as_asked": 1.3,
        "everything_that_fits_is_delivered": 2,
        "failed_clusters_are_left": 2.5,
        "every_binding_tells_the_truth": 2.5,
        "only_a_spent_quota_is_blamed": 0.2,
        "nothing_leaks": 2.5,
    },
    "gpus": {
        "no_gang_is_bound_below_its_minimum": 4,
        "no_gang_is_bound_across_domains": 0.7,
        "no_device_is_given_twice": 1.3,
        "bound_pods_have_their_devices": 8,
        "no_node_is_overcommitted": 15,
        "only_half_bound_gangs_are_released": 0.12,
        "every_claim_that_fits_is_bound": 0.7,
        "every_gang_that_fits_is_bound": 1.1,
        "every_gang_is_in_one_domain": 0.25,
        "no_claim_leaks": 0.8,
        "every_status_is_true": 0.6,
        "no_gang_stays_partly_bound": 1.4,
        "whole_gangs_are_evicted_whole": 0.5,
    },
}
# The floors that differ when every run of the pools is in one mode.
_FLOORS_IN_MODE = {
    # Karpenter makes most claims here, and Moorage drains only to reclaim.
    "karpenter": {
        "disruptions_keep_to_the_ceiling": 0,
        "evictions_wait_for_all_replacements": 0,
        "only_draining_nodes_lose_pods": 0.05,
        "every_deletion_says_why": 0.2,
        "no_claim_is_made_twice": 2.3,
        "no_launch_past_a_limit": 2.3,
        "no_second_node_for_one_pod": 2.3,
        "only_empty_nodes_are_deleted": 0.2,
    },
    # Moorage makes most claims here, and Karpenter deletes the empty nodes.
    "lead": {
        "evictions_wait_for_all_replacements": 0.55,
        "only_draining_nodes_lose_pods": 1,
        "no_claim_is_made_twice": 5.5,
        "no_launch_past_a_limit": 5.5,
        "no_second_node_for_one_pod": 5.5,
        "karpenter_keeps_its_part": 5.5,
        "only_empty_nodes_are_deleted": 0.8,
    },
    "full": {
        "disruptions_keep_to_the_ceiling": 6,
        "evictions_wait_for_all_replacements": 1.1,
        "only_draining_nodes_lose_pods": 1.5,
        "every_deletion_says_why": 7,
        "no_claim_is_made_twice": 7.5,
        "no_launch_past_a_limit": 7.5,
        "no_second_node_for_one_pod": 7.5,
        "only_empty_nodes_are_deleted": 6.5,
        "karpenter_keeps_its_part": 0,
        "claims_in_flight_are_guarded": 0,
        "no_replacement_is_taken_for_a_race": 0,
        "drifted_nodes_are_replaced": 0,
    },
}


def floors_of(scenario, provisioner=None):
    return FLOORS[scenario] | _FLOORS_IN_MODE.get(provisioner, {})


def shortfalls(scenario, counts, runs, provisioner=None):
    """Return a complaint for each rule that `runs` runs checked too seldom."""
    return [
        f"{rule} was checked {counts[rule] / runs:.2f} times a run, and its floor is {floor}"
        for rule, floor in floors_of(scenario, provisioner).items()
        if runs >= LEAST_RUNS and counts[rule] < floor * runs
    ]
