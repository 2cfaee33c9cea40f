; How much all the open tapes of the process hold, and for which lines of the user's source.
;
; A site is a global of the derivative that names it. Tapes are charged in steps, each to the site
; that crosses it, which estimates each site's share without bias. During a measurement the step is
; so small that the shares are exact.

%site = type {
  ptr,  ; 0 the next of those that have been charged, or null if this one has not
  i64,  ; 1 bytes held
  i64,  ; 2 the same, at the last refusal
  i64,  ; 3 bytes held by the tapes being measured
  i64   ; 4 the same, at their peak; its description follows, and ends in a zero
}

@elsewhere = internal global { ptr, [40 x i8] } { ptr @elsewhere, [40 x i8] zeroinitializer }
@revertase_tape_sites = global ptr @elsewhere  ; the list ends at a site that is its own next

@revertase_tape_allowed = global i64 0  ; at most 2**62, so that no sum overflows
@revertase_tape_held = global i64 0

@revertase_tape_refused_site = global ptr null
@revertase_tape_refused_bytes = global i64 0
@revertase_tape_refused_by_system = global i64 0

@revertase_tape_measurement = global i64 0  ; the number of the one under way, or 0
@revertase_tape_measured = global i64 0
@revertase_tape_peak = global i64 0
@is_at_peak = internal global i64 0  ; and the sites' figures for it are still to be copied

; Copying waits until the total is about to fall, or the measurement ends.
define void @revertase_tape_note_peak() {
entry:
  %was = atomicrmw xchg ptr @is_at_peak, i64 0 acq_rel
  %is_stale = icmp ne i64 %was, 0
  br i1 %is_stale, label %copy, label %done
copy:
  call void @copy_figures(i64 3)
  br label %done
done:
  ret void
}

; The bytes that the limit leaves.
define i64 @revertase_tape_room() {
entry:
  %allowed = load i64, ptr @revertase_tape_allowed
  %held = load atomic i64, ptr @revertase_tape_held monotonic, align 8
  %room = call i64 @llvm.usub.sat.i64(i64 %allowed, i64 %held)
  ret i64 %room
}

; Returns whether the limit allows it.
define internal i1 @charge(ptr %tape, ptr %site, i64 %bytes) noinline {
entry:
  %before = atomicrmw add ptr @revertase_tape_held, i64 %bytes monotonic
  %after = add i64 %before, %bytes
  %allowed = load i64, ptr @revertase_tape_allowed
  %is_within = icmp ule i64 %after, %allowed
  %overdraws.at = getelementptr %tape, ptr %tape, i64 0, i32 20
  %overdraws = load i64, ptr %overdraws.at
  %is_exempt = icmp ne i64 %overdraws, 0
  %fits = or i1 %is_within, %is_exempt
  br i1 %fits, label %grant, label %deny
deny:
  atomicrmw sub ptr @revertase_tape_held, i64 %bytes monotonic
  ret i1 false
grant:
  call void @post(ptr %tape, ptr %site, i64 %bytes)
  %is_measured = call i1 @is_measured(ptr %tape)
  br i1 %is_measured, label %measure, label %done
measure:
  %lower = atomicrmw add ptr @revertase_tape_measured, i64 %bytes monotonic
  %measured = add i64 %lower, %bytes
  %peak = atomicrmw max ptr @revertase_tape_peak, i64 %measured monotonic
  %is_higher = icmp sgt i64 %measured, %peak
  br i1 %is_higher, label %rise, label %done
rise:
  store atomic i64 1, ptr @is_at_peak release, align 8
  br label %done
done:
  ret i1 true
}

define internal void @refund(ptr %tape, ptr %site, i64 %bytes) noinline {
entry:
  atomicrmw sub ptr @revertase_tape_held, i64 %bytes monotonic
  %is_measured = call i1 @is_measured(ptr %tape)
  br i1 %is_measured, label %measure, label %done
measure:
  call void @revertase_tape_note_peak()
  atomicrmw sub ptr @revertase_tape_measured, i64 %bytes monotonic
  br label %done
done:
  %negated = sub i64 0, %bytes
  call void @post(ptr %tape, ptr %site, i64 %negated)
  ret void
}

; Adds to a site's figures, and leaves the totals alone.
define internal void @post(ptr %tape, ptr %site, i64 %bytes) noinline {
entry:
  %next = load atomic ptr, ptr %site monotonic, align 8
  %is_new = icmp eq ptr %next, null
  br i1 %is_new, label %claim, label %add
claim:
  %claimed = cmpxchg ptr %site, ptr null, ptr @elsewhere monotonic monotonic
  %is_ours = extractvalue { ptr, i1 } %claimed, 1
  br i1 %is_ours, label %push, label %add
push:
  %first = load atomic ptr, ptr @revertase_tape_sites acquire, align 8
  store atomic ptr %first, ptr %site monotonic, align 8
  %pushed = cmpxchg ptr @revertase_tape_sites, ptr %first, ptr %site release monotonic
  %is_listed = extractvalue { ptr, i1 } %pushed, 1
  br i1 %is_listed, label %add, label %push
add:
  %held.at = getelementptr %site, ptr %site, i64 0, i32 1
  atomicrmw add ptr %held.at, i64 %bytes monotonic
  %is_measured = call i1 @is_measured(ptr %tape)
  br i1 %is_measured, label %measure, label %done
measure:
  %measured.at = getelementptr %site, ptr %site, i64 0, i32 3
  atomicrmw add ptr %measured.at, i64 %bytes monotonic
  br label %done
done:
  ret void
}

; The error is worded once the call has unwound, and by then its tapes are closed. No error follows
; if the site's description starts with a space, and another thread's record must then stand.
define internal void @refuse(ptr %site, i64 %bytes, i64 %by_system) cold noinline {
entry:
  %description = getelementptr %site, ptr %site, i64 1
  %first = load i8, ptr %description
  %is_dispensable = icmp eq i8 %first, 32
  br i1 %is_dispensable, label %done, label %record
record:
  store ptr %site, ptr @revertase_tape_refused_site
  store i64 %bytes, ptr @revertase_tape_refused_bytes
  store i64 %by_system, ptr @revertase_tape_refused_by_system
  call void @copy_figures(i64 1)
  br label %done
done:
  ret void
}

define internal i1 @is_measured(ptr %tape) {
entry:
  %own.at = getelementptr %tape, ptr %tape, i64 0, i32 15
  %own = load i64, ptr %own.at
  %current = load atomic i64, ptr @revertase_tape_measurement monotonic, align 8
  %has_one = icmp ne i64 %own, 0
  %is_current = icmp eq i64 %own, %current
  %both = and i1 %has_one, %is_current
  ret i1 %both
}

; In every site, from that field to the next.
define internal void @copy_figures(i64 %field) noinline {
entry:
  %first = load atomic ptr, ptr @revertase_tape_sites acquire, align 8
  br label %copy
copy:
  %site = phi ptr [ %first, %entry ], [ %next, %copy ]
  %from = getelementptr i64, ptr %site, i64 %field
  %to = getelementptr i64, ptr %from, i64 1
  %figure = load atomic i64, ptr %from monotonic, align 8
  store atomic i64 %figure, ptr %to monotonic, align 8
  %next = load atomic ptr, ptr %site acquire, align 8
  %is_last = icmp eq ptr %next, %site
  br i1 %is_last, label %done, label %copy
done:
  ret void
}
