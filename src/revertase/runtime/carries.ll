; One call's carries: see `lowering.carries`. This is linked into each derivative that has some.
;
; Each page of shadow that is touched has a node, with two bytes for each of its own. The nodes form
; a trie on the digits of the page's number, lowest first, to which threads add without a lock.

%node = type { i64, ptr, [64 x ptr], [1026 x double] }  ; page, older node, children, entries

; Its size is `CARRIES_SIZE`, and it starts as zeros.
%carries = type {
  [512 x ptr],  ; 0 children
  ptr,          ; 1 the newest node
  [2 x double], ; 2 the entry of every address that has no node
  i64           ; 3 whether there is such an address
}

declare ptr @PyMem_RawCalloc(i64, i64) nounwind
declare void @PyMem_RawFree(ptr) nounwind

define linkonce_odr ptr @revertase_carries_entry(ptr %carries, ptr %address) alwaysinline nounwind {
entry:
  %bits = ptrtoint ptr %address to i64
  %page = lshr i64 %bits, 12
  %digit = and i64 %page, 511
  %link = getelementptr ptr, ptr %carries, i64 %digit
  %node = load atomic ptr, ptr %link unordered, align 8
  %is_absent = icmp eq ptr %node, null
  br i1 %is_absent, label %search, label %compare
compare:
  %its_page = load i64, ptr %node
  %matches = icmp eq i64 %its_page, %page
  br i1 %matches, label %found, label %search, !prof !{!"branch_weights", i32 100, i32 1}
search:
  %deeper = call ptr @revertase_carries_node(ptr %carries, ptr %link, i64 %page)
  %failed = icmp eq ptr %deeper, null
  br i1 %failed, label %fail, label %found
found:
  %owner = phi ptr [ %node, %compare ], [ %deeper, %search ]
  %offset = and i64 %bits, 4092
  %index = lshr i64 %offset, 2
  %entry.at = getelementptr %node, ptr %owner, i64 0, i32 3, i64 %index
  ret ptr %entry.at
fail:
  %spare = getelementptr %carries, ptr %carries, i64 0, i32 2
  ret ptr %spare
}

; The node of a page, which is added if there is none; or null.
define linkonce_odr ptr @revertase_carries_node(ptr %carries, ptr %first, i64 %page) noinline nounwind {
entry:
  %high = lshr i64 %page, 9
  %failed.at = getelementptr %carries, ptr %carries, i64 0, i32 3
  br label %follow
follow:
  %link = phi ptr [ %first, %entry ], [ %child, %descend ], [ %link, %lost ]
  %digits = phi i64 [ %high, %entry ], [ %higher, %descend ], [ %digits, %lost ]
  %node = load atomic ptr, ptr %link acquire, align 8
  %is_absent = icmp eq ptr %node, null
  br i1 %is_absent, label %allocate, label %compare
compare:
  %its_page = load i64, ptr %node
  %matches = icmp eq i64 %its_page, %page
  br i1 %matches, label %found, label %descend
descend:
  %digit = and i64 %digits, 63
  %higher = lshr i64 %digits, 6
  %child = getelementptr %node, ptr %node, i64 0, i32 2, i64 %digit
  br label %follow
found:
  ret ptr %node
allocate:
  %end = getelementptr %node, ptr null, i64 1
  %size = ptrtoint ptr %end to i64
  %new = call ptr @PyMem_RawCalloc(i64 1, i64 %size)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %publish
publish:
  store i64 %page, ptr %new
  %tried = cmpxchg ptr %link, ptr null, ptr %new release monotonic
  %won = extractvalue { ptr, i1 } %tried, 1
  br i1 %won, label %enlist, label %lost
lost:
  call void @PyMem_RawFree(ptr %new)
  br label %follow
enlist:
  %newest.at = getelementptr %carries, ptr %carries, i64 0, i32 1
  %older = atomicrmw xchg ptr %newest.at, ptr %new monotonic
  %older.at = getelementptr %node, ptr %new, i64 0, i32 1
  store ptr %older, ptr %older.at
  ret ptr %new
fail:
  store atomic i64 1, ptr %failed.at monotonic, align 8
  ret ptr null
}

; Frees every node. Returns whether memory ran out.
define linkonce_odr i1 @revertase_carries_close(ptr %carries) noinline nounwind {
entry:
  %newest.at = getelementptr %carries, ptr %carries, i64 0, i32 1
  %newest = load ptr, ptr %newest.at
  br label %next
next:
  %node = phi ptr [ %newest, %entry ], [ %older, %free ]
  %no_more = icmp eq ptr %node, null
  br i1 %no_more, label %done, label %free
free:
  %older.at = getelementptr %node, ptr %node, i64 0, i32 1
  %older = load ptr, ptr %older.at
  call void @PyMem_RawFree(ptr %node)
  br label %next
done:
  %failed.at = getelementptr %carries, ptr %carries, i64 0, i32 3
  %failed = load i64, ptr %failed.at
  %has_failed = icmp ne i64 %failed, 0
  ret i1 %has_failed
}
